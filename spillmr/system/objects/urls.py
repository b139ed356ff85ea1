"""What URLs look like, and which part of one may be shown."""

import re

STORES = ("s3://", "gs://", "az://")
"""Whatever follows the bucket is the key, letter for letter: `?`, `#` and `%` mean nothing."""
WEB = ("https://", "http://")

_WEB_PARTS = re.compile(r"(\w+://)(?:[^/?#]*@)?([^?#]*)")


def is_url(path: str) -> bool:
    return path.startswith(STORES + WEB)


def shown(url: str) -> str:
    """Without a user, password or query. Any other path is left as it is."""
    parts = _WEB_PARTS.match(url) if url.startswith(WEB) else None
    return parts[1] + parts[2] if parts else url


def split(url: str) -> tuple[str, str]:
    """`s3://bucket` and the key, which has no slash at its end."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return f"{scheme}://{bucket}", key.rstrip("/")
