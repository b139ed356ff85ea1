"""What URLs look like, and which part of one may be shown."""

import re

from spillmr.errors import UsageError

STORES = ("s3://", "gs://", "az://")
"""Whatever follows the bucket is the key, letter for letter: `?`, `#` and `%` mean nothing."""
WEB = ("https://", "http://")

_SCHEME = r"[A-Za-z][A-Za-z0-9+.:_-]+://?"  # One slash is all that pathlib leaves.
# A password may have a slash that nobody escaped; then what follows the colon is no port.
# It may have an @ too, and so may a user who is an email address.
_USER = r"(?:[^/?#]*@|[^/?#:\[]*:(?![0-9]*(?:[/?#]|\Z))[^@]*@)*"
_PARTS = re.compile(f"({_SCHEME}){_USER}(.*)", re.DOTALL)


def is_url(path: str) -> bool:
    return path.startswith(STORES + WEB)


def shown(url: str) -> str:
    """Without a user, password or query. What is no URL is left as it is."""
    if not (parts := _PARTS.match(url)):
        return url
    return parts[1] + (parts[2] if url.startswith(STORES) else re.split("[?#]", parts[2])[0])


def split(url: str) -> tuple[str, str]:
    """`s3://bucket` and the key, which has no slash at its end."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key.rstrip("/")


def check(url: str) -> None:
    """Of a store's URL as a user gave it. One that passes has no secret, and lists as itself."""
    bucket, key = split(url)
    if shown(url) != url:
        raise UsageError(f"{shown(url)}: credentials go in the environment, not in the URL")
    if not re.fullmatch(r"[\w.-]+", bucket.partition("://")[2]):
        raise UsageError(f"{url} names no bucket; a wildcard can only follow the bucket")
    if key and {"", ".", ".."} & set(key.split("/")):
        raise UsageError(f"{url}: a key cannot have //, /./ or /../")
