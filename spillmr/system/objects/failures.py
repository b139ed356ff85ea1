"""obstore's errors, retold as `OSError`s.

None of its text is passed on whole, and it is never chained: it quotes the request's URL, which may
be signed, and the server's reply, which may quote the key or the token.
"""

import errno
import functools
import os
import re
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from obstore import exceptions

from spillmr.system import tuning
from spillmr.system.objects.info import changed

P = ParamSpec("P")
T = TypeVar("T")

_STATUS = re.compile(r"status code: (\d{3})")
_CODE = re.compile(r"<Code>(\w+)</Code>")
_NETWORK = {
    "ConnectionRefused": "the server refused the connection",
    "dns error": "the server's name is unknown",
    "ertificate": "the server's certificate is not trusted",
    "TimedOut": "the server did not answer in time",
}
_SECRET = re.compile(r"(AWS|GOOGLE|AZURE)_.*(KEY|SECRET|TOKEN).*")
_NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")


class UnsatisfiableRangeError(OSError):
    """The read began at or past the object's end."""


def retold(function: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """For a function whose first argument is a URL."""

    @functools.wraps(function)
    def call(url: str, /, *arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(url, *arguments, **named)
        except (exceptions.BaseError, OSError, ValueError) as error:
            is_ours = isinstance(error, OSError) and error.errno is not None
            failure = error if is_ours else _retell(error, url)
        except BaseException as error:
            if type(error).__name__ != "PanicException":  # It cannot be imported.
                raise
            failure = OSError(errno.EINVAL, "the endpoint or a credential is malformed", url)
        raise failure

    return call


def _retell(error: Exception, url: str) -> OSError:
    text = str(error)
    status = int(match[1]) if (match := _STATUS.search(text)) else 0
    code = match[1] if (match := _CODE.search(text)) else ""
    answer = f"{status} {code}".strip()
    if isinstance(error, exceptions.AlreadyExistsError):
        return FileExistsError(errno.EEXIST, "the object exists", url)
    if isinstance(error, exceptions.PreconditionError):
        return changed(url)
    if code in _NO_BUCKET:
        return OSError(errno.ENXIO, "there is no such bucket", url)
    if isinstance(error, FileNotFoundError):
        return FileNotFoundError(errno.ENOENT, "there is no such object", url)
    if status in (401, 403):
        return PermissionError(errno.EACCES, f"access is denied ({answer}); check the keys", url)
    if status == 416 or "Wanted range starting at" in text:
        return UnsatisfiableRangeError(errno.ERANGE, "the object is too short", url)
    if status:
        return OSError(errno.EIO, f"the server answered {answer}", url)
    if cause := next((cause for sign, cause in _NETWORK.items() if sign in text), None):
        return OSError(errno.EIO, cause, url)
    if f"after {tuning.REQUEST_RETRIES} retries" in text:
        return OSError(errno.EIO, "the connection kept being dropped", url)
    if "HTTP error" in text:  # obstore does not retry that in a listing, or in reply to a POST.
        return ConnectionResetError(errno.ECONNRESET, "the reply kept breaking off", url)
    summary = re.sub(r"\w+://\S+", "the server", text.partition("\n")[0])
    for name, value in os.environ.items():
        if len(value) > 3 and _SECRET.fullmatch(name):
            summary = summary.replace(value, name)
    if "path" in summary.lower() and "Path" in text:
        summary += "; a key cannot have //, /./, /../ or a control character"
    return OSError(errno.EINVAL, summary, url)
