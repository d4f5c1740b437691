"""The `tf.errors` class for each error of the operating system."""

import errno

from everflow._src.core import errors

_ERRNOS = {
    errors.NotFoundError: (errno.ENOENT, errno.ENODEV, errno.ENXIO),
    errors.AlreadyExistsError: (errno.EEXIST,),
    errors.PermissionDeniedError: (errno.EACCES, errno.EPERM, errno.EROFS),
    errors.InvalidArgumentError: (errno.EINVAL, errno.ENAMETOOLONG, errno.ESPIPE),
    errors.FailedPreconditionError: (errno.EISDIR, errno.ENOTDIR, errno.ENOTEMPTY, errno.EBUSY, errno.EPIPE),
    errors.ResourceExhaustedError: (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM),
    errors.OutOfRangeError: (errno.EFBIG, errno.EOVERFLOW),
    errors.UnimplementedError: (errno.EXDEV, errno.ENOSYS, errno.ENOTSUP),
    errors.UnavailableError: (errno.EAGAIN, errno.ENOLCK),
    errors.DeadlineExceededError: (errno.ETIMEDOUT,),
}
_ERROR_CLASSES: dict[int | None, type[errors.OpError]] = {
    code: cls for cls, codes in _ERRNOS.items() for code in codes
}
# Libraries raise these with no number.
_NUMBERS: dict[type[OSError], int] = {
    FileNotFoundError: errno.ENOENT,
    FileExistsError: errno.EEXIST,
    PermissionError: errno.EACCES,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
    TimeoutError: errno.ETIMEDOUT,
}


def translated(error: OSError, path: str) -> errors.OpError:
    error_class = _ERROR_CLASSES.get(error.errno or _NUMBERS.get(type(error)), errors.UnknownError)
    return errors.fail(error_class, f"{path}; {error.strerror or repr(error)}")


class os_errors:
    """Translates errors. As a generator it would leave a cycle that keeps every caller's frame alive."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if isinstance(error, OSError):
            raise translated(error, self._path) from None
