"""One obstore client for each bucket, set up as the cloud's own tools would be."""

import functools
import os
from datetime import timedelta
from typing import Any

import obstore.store

from spillmr.system import tuning

_VARIABLES = ("AWS_", "GOOGLE_", "AZURE_")


def client_of(bucket: str) -> Any:
    settings = tuple(item for item in os.environ.items() if item[0].startswith(_VARIABLES))
    return _client(bucket, settings)


@functools.lru_cache(maxsize=16)
def _client(bucket: str, settings: object) -> Any:
    """`settings` only keys the cache: a notebook may set its keys after a first failure."""
    options: Any = {"allow_http": True, "timeout": "1d", "read_timeout": "60s"}
    retries: Any = {
        "max_retries": tuning.REQUEST_RETRIES,
        "backoff": {"init_backoff": timedelta(seconds=tuning.FIRST_BACKOFF_SECONDS)},
    }
    return obstore.store.from_url(bucket, client_options=options, retry_config=retries)
