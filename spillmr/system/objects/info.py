"""What a store says of an object."""

import errno
import re
from typing import NamedTuple


class ObjectInfo(NamedTuple):
    url: str
    size: int
    etag: str
    modified: float
    """Seconds since 1970 by the server's clock. Only a listing may have fractions."""


class ObjectChangedError(OSError):
    """The object is no longer the one whose ETag a read gave."""


def changed(url: str) -> ObjectChangedError:
    return ObjectChangedError(errno.ESTALE, "it changed while it was being read", url)


def is_a_digest(etag: str) -> bool:
    """Whether it is a hash of the bytes, as S3's are, and so tells them under any name."""
    return bool(re.fullmatch(r'"?[0-9a-f]{32,}(-[0-9]+)?"?', etag))
