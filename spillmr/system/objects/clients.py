"""One obstore client for each bucket, set up as the cloud's own tools would be."""

import errno
import functools
import importlib
import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import obstore.store

from spillmr.system import tuning

_VARIABLES = {"s3": "AWS_", "gs": "GOOGLE_", "az": "AZURE_"}
_ENDPOINT = re.compile(r"[A-Z]+_(STORAGE_)?(ENDPOINT(_URL(_S3)?)?|BASE_URL)")
_TRUE = ("1", "true", "yes", "on")
_KEYS_LAST = timedelta(minutes=9)
"""botocore renews those that have under ten minutes left."""
_NO_CREDENTIALS = (
    "no AWS credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or "
    "AWS_PROFILE, or for a public bucket AWS_SKIP_SIGNATURE=true"
)


def client_of(bucket: str) -> Any:
    prefix = _VARIABLES[bucket.partition(":")[0]]
    settings = tuple((name, os.environ[name]) for name in os.environ if name.startswith(prefix))
    return _client(bucket, settings)


@functools.lru_cache(maxsize=16)
def _client(bucket: str, settings: tuple[tuple[str, str], ...]) -> Any:
    """`settings` key the cache, since a notebook may set its keys after a first failure."""
    for name, value in settings:
        _check(name, value, bucket)
    options: Any = {"allow_http": True, "timeout": "1d", "read_timeout": "60s"}
    retries: Any = {
        "max_retries": tuning.REQUEST_RETRIES,
        "backoff": {"init_backoff": timedelta(seconds=tuning.FIRST_BACKOFF_SECONDS)},
    }
    more = _from_botocore(bucket) if bucket.startswith("s3") and _needs_botocore() else {}
    return obstore.store.from_url(bucket, client_options=options, retry_config=retries, **more)


def _check(name: str, value: str, bucket: str) -> None:
    """obstore would panic."""
    if _ENDPOINT.fullmatch(name) and not re.fullmatch(r"https?://[!-~]+", value):
        raise OSError(errno.EINVAL, f"{name} must be a URL such as https://host:port", bucket)
    if name.endswith(("_KEY_ID", "_TOKEN", "_REGION")) and not value.isprintable():
        raise OSError(errno.EINVAL, f"{name} holds a line break or a control character", bucket)


def _is_set(*names: str) -> bool:
    return any(os.environ.get(f"AWS_{name}") for name in names)


def _is_anonymous() -> bool:
    return os.environ.get("AWS_SKIP_SIGNATURE", "").lower() in _TRUE


def _needs_botocore() -> bool:
    """obstore reads no file of AWS's, and ignores `AWS_EC2_METADATA_DISABLED`."""
    has_keys = _is_set("ACCESS_KEY_ID") or _is_anonymous()
    settings = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    return not has_keys or os.path.exists(settings)


def _from_botocore(bucket: str) -> dict[str, Any]:
    import botocore.session
    from obstore.auth.boto3 import Boto3CredentialProvider

    session, found = botocore.session.Session(), dict[str, Any]()
    profile = _asking(session.get_scoped_config, bucket)
    if "region" in profile and not _is_set("REGION", "DEFAULT_REGION"):
        found["region"] = profile["region"]
    if "endpoint_url" in profile and not _is_set("ENDPOINT", "ENDPOINT_URL"):
        found["endpoint"] = profile["endpoint_url"]
    if _is_anonymous() or _is_set("ACCESS_KEY_ID"):
        return found
    if not _asking(session.get_credentials, bucket):
        raise PermissionError(errno.EACCES, _NO_CREDENTIALS, bucket)
    provider = functools.partial(_asking, Boto3CredentialProvider(session, ttl=_KEYS_LAST), bucket)
    provider()  # Here, where obstore does not stand between a failure and the user.
    return found | {"credential_provider": provider}


def _asking(botocore_for: Callable[[], Any], bucket: str) -> Any:
    from botocore import exceptions

    try:
        return botocore_for()
    except exceptions.ProfileNotFound as error:
        cause = str(error)
    except (exceptions.BotoCoreError, exceptions.ClientError, OSError, ValueError) as error:
        # Its text may quote what a `credential_process` printed.
        cause = (
            f"the AWS credentials cannot be loaded ({type(error).__name__}); "
            "`aws sts get-caller-identity` says why"
        )
    raise PermissionError(errno.EACCES, cause, bucket)


def load_before_forking(bucket: str) -> None:
    """So that the workers share 10 MiB, and none spends 0.1 s on them."""
    if bucket.startswith("s3") and _needs_botocore():
        importlib.import_module("obstore.auth.boto3")
