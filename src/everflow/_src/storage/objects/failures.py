"""The client's errors as `tf.errors` that name the cause and hold no secret.

The client gives only text, with the server's whole reply in it. That can echo a session token, so only
chosen parts of it are passed on.
"""

import html
import re

from everflow._src.core import errors
from everflow._src.storage.objects.settings import Settings


class ConditionFailedError(errors.AbortedError):
    """The object was not in the state that the request required."""


class NoSuchObjectError(errors.NotFoundError):
    """As opposed to a missing bucket."""


_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_BAD_CREDENTIALS = (
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
    "ExpiredToken",
    "InvalidToken",
    "InvalidTokenId",
    "AuthenticationFailed",
)
_NO_ROOM = ("XMinioStorageFull", "XMinioAdminBucketQuotaExceeded", "QuotaExceeded", "EntityTooLarge")
_BY_STATUS: dict[int, type[errors.OpError]] = {
    400: errors.InvalidArgumentError,
    401: errors.UnauthenticatedError,
    403: errors.PermissionDeniedError,
    404: NoSuchObjectError,
    408: errors.DeadlineExceededError,
    409: ConditionFailedError,
    412: ConditionFailedError,
    416: ConditionFailedError,
    429: errors.UnavailableError,
    501: errors.UnimplementedError,
}
_BY_NAME: dict[str, type[errors.OpError]] = {
    "FileNotFoundError": NoSuchObjectError,
    "PreconditionError": ConditionFailedError,
    "AlreadyExistsError": ConditionFailedError,
    "NotSupportedError": errors.UnimplementedError,
    "NotImplementedError": errors.UnimplementedError,
    "InvalidPathError": errors.InvalidArgumentError,
    "ValueError": errors.InvalidArgumentError,
}
_CREDENTIAL_REQUEST = re.compile(
    r"Error performing \w+ \S*/(latest/api/token|computeMetadata/|metadata/identity)"
)


def _element(name: str, text: str) -> str:
    match = re.search(f"<{name}>([^<]*)</{name}>", text)
    return html.unescape(match[1]) if match else ""


def _of_reply(status: int, reason: str, summary: str) -> tuple[type[errors.OpError], str]:
    code = _element("Code", summary)
    cause = f"{code}: {_element('Message', summary)}" if code else f"The store answered {status} {reason}"
    if code in _NO_BUCKET:
        return errors.NotFoundError, cause
    if code in _BAD_CREDENTIALS:
        return errors.UnauthenticatedError, cause
    if code in _NO_ROOM:
        return errors.ResourceExhaustedError, cause
    if code == "NoSuchUpload":
        return errors.AbortedError, cause
    if "HTTP request to an HTTPS server" in summary:
        return errors.InvalidArgumentError, "The endpoint speaks HTTPS, and was asked in plain HTTP"
    return _BY_STATUS.get(status, errors.UnavailableError if status >= 500 else errors.UnknownError), cause


def _classify(error: Exception) -> tuple[type[errors.OpError], str]:
    summary, _, details = str(error).partition("\n\nDebug source:")
    # The details quote the path, whose words must not be taken for the cause.
    details = re.sub(r'(?m)^\s*(path|uri|url): .*$|^\s*"?https?://.*$', "", details)
    if _CREDENTIAL_REQUEST.search(summary):
        return errors.UnauthenticatedError, "No credentials are set, and the machine has no role to offer"
    if reply := re.search(r"non-2xx status code: (\d+) ([^:]*)", summary):
        return _of_reply(int(reply[1]), reply[2], summary)
    if "redirect without LOCATION" in summary:
        return errors.FailedPreconditionError, "The bucket is in another region. Set AWS_REGION"
    if fault := re.search(r"InvalidCertificate\(\s*(?:Other\(\s*OtherError\(\s*)?(\w+)", details):
        advice = "Name its authority in AWS_CA_BUNDLE, and use a host name that it covers"
        return errors.FailedPreconditionError, f"The TLS certificate is not trusted ({fault[1]}). {advice}"
    if "InvalidMessage" in details:
        return errors.FailedPreconditionError, "The endpoint does not speak TLS. Is it an http:// one?"
    if "TimedOut" in details or "kind: Timeout" in details:
        return errors.DeadlineExceededError, "The request timed out"
    if "HttpError" in details:
        causes = re.findall(r'(?:message|error): "([^"]+)"', details)
        return (
            errors.UnavailableError,
            f"The store cannot be reached: {(causes or ['the connection broke'])[-1]}",
        )
    first_line = re.sub(r"\?\S+|<.*", "", summary.partition("\n")[0])
    return _BY_NAME.get(type(error).__name__, errors.UnknownError), first_line


def translated(error: Exception, path: str, settings: Settings) -> errors.OpError:
    error_class, cause = _classify(error)
    for secret in settings.secrets:
        cause = cause.replace(secret, "[hidden]")
    where = f" (endpoint {settings.endpoint})" if settings.endpoint else ""
    return errors.fail(error_class, f"{path}; {cause}{where}")
