"""`tf.errors`: the status codes, and one exception class for each."""

from typing import Any, ClassVar, TypeVar

from everflow._src.core.exports import export

OK = export("errors.OK")(0)
CANCELLED = export("errors.CANCELLED")(1)
UNKNOWN = export("errors.UNKNOWN")(2)
INVALID_ARGUMENT = export("errors.INVALID_ARGUMENT")(3)
DEADLINE_EXCEEDED = export("errors.DEADLINE_EXCEEDED")(4)
NOT_FOUND = export("errors.NOT_FOUND")(5)
ALREADY_EXISTS = export("errors.ALREADY_EXISTS")(6)
PERMISSION_DENIED = export("errors.PERMISSION_DENIED")(7)
RESOURCE_EXHAUSTED = export("errors.RESOURCE_EXHAUSTED")(8)
FAILED_PRECONDITION = export("errors.FAILED_PRECONDITION")(9)
ABORTED = export("errors.ABORTED")(10)
OUT_OF_RANGE = export("errors.OUT_OF_RANGE")(11)
UNIMPLEMENTED = export("errors.UNIMPLEMENTED")(12)
INTERNAL = export("errors.INTERNAL")(13)
UNAVAILABLE = export("errors.UNAVAILABLE")(14)
DATA_LOSS = export("errors.DATA_LOSS")(15)
UNAUTHENTICATED = export("errors.UNAUTHENTICATED")(16)


@export("errors.OperatorNotAllowedInGraphError")
class OperatorNotAllowedInGraphError(TypeError):
    """Python asked for the value of a symbolic tensor, as `if` and `for` do."""


@export("errors.OpError")
class OpError(Exception):
    """The base of the errors that running an operation raises."""

    def __init__(self, node_def: Any, op: Any, message: str, error_code: int, *args: Any) -> None:
        super().__init__(message)
        self.node_def = node_def
        self.op = op
        self.message = message
        self.error_code = error_code
        self.experimental_payloads = args[0] if args else {}

    def __str__(self) -> str:
        return str(self.message)

    def __reduce__(self) -> tuple[Any, ...]:
        # Subclasses differ in their constructors, so a copy is made without calling one.
        return _blank_error, (type(self), self.args), self.__dict__


class CodedError(OpError):
    """An error whose class decides its code."""

    _code: ClassVar[int]

    def __init__(self, node_def: Any, op: Any, message: str, *args: Any) -> None:
        super().__init__(node_def, op, message, self._code, *args)


@export("errors.CancelledError")
class CancelledError(CodedError):
    """The operation was cancelled before it finished."""

    _code = CANCELLED


@export("errors.UnknownError")
class UnknownError(CodedError):
    """A failure that fits no other class."""

    _code = UNKNOWN


@export("errors.InvalidArgumentError")
class InvalidArgumentError(CodedError):
    """An operation was given a value, shape or dtype that it cannot take."""

    _code = INVALID_ARGUMENT


@export("errors.DeadlineExceededError")
class DeadlineExceededError(CodedError):
    """Time ran out before the operation finished."""

    _code = DEADLINE_EXCEEDED


@export("errors.NotFoundError")
class NotFoundError(CodedError):
    """A file, kernel or other named thing does not exist."""

    _code = NOT_FOUND


@export("errors.AlreadyExistsError")
class AlreadyExistsError(CodedError):
    """The thing to be created is already there."""

    _code = ALREADY_EXISTS


@export("errors.PermissionDeniedError")
class PermissionDeniedError(CodedError):
    """The caller may not do this."""

    _code = PERMISSION_DENIED


@export("errors.ResourceExhaustedError")
class ResourceExhaustedError(CodedError):
    """Memory, disk space or a quota ran out."""

    _code = RESOURCE_EXHAUSTED


@export("errors.FailedPreconditionError")
class FailedPreconditionError(CodedError):
    """Something that the operation relies on has not been set up."""

    _code = FAILED_PRECONDITION


@export("errors.AbortedError")
class AbortedError(CodedError):
    """The operation gave way to a concurrent one."""

    _code = ABORTED


@export("errors.OutOfRangeError")
class OutOfRangeError(CodedError):
    """A read went past the end of its input."""

    _code = OUT_OF_RANGE


@export("errors.UnimplementedError")
class UnimplementedError(CodedError):
    """The operation does not support this case."""

    _code = UNIMPLEMENTED


@export("errors.InternalError")
class InternalError(CodedError):
    """The runtime broke one of its own rules."""

    _code = INTERNAL


@export("errors.UnavailableError")
class UnavailableError(CodedError):
    """A service cannot be reached at present."""

    _code = UNAVAILABLE


@export("errors.DataLossError")
class DataLossError(CodedError):
    """Stored data is truncated or corrupt."""

    _code = DATA_LOSS


@export("errors.UnauthenticatedError")
class UnauthenticatedError(CodedError):
    """The request lacks valid credentials."""

    _code = UNAUTHENTICATED


E = TypeVar("E", bound=OpError)


def fail(cls: type[E], message: str) -> E:
    """Builds an error that belongs to no graph node: `raise fail(NotFoundError, "...")`."""
    return cls(None, None, message)  # type: ignore[call-arg]


def _blank_error(cls: type[E], args: tuple[Any, ...]) -> E:
    return cls.__new__(cls, *args)
