"""Fill and empty a bucket, in a process of its own, which shares no page with a measured one.

python -m benchmark.bucket upload PATH URL
python -m benchmark.bucket empty URL
"""

import shutil
import sys
from pathlib import Path

import botocore.session

from spillmr.system.objects import store, urls


def upload(path: Path, url: str) -> None:
    name = urls.split(url)[0].removeprefix("s3://")
    botocore.session.Session().create_client("s3").create_bucket(Bucket=name)
    if path.is_dir():
        files = ((f"{url}/{each.name}", each.read_bytes()) for each in path.iterdir())
        list(store.each(store.put, files))
        return
    with path.open("rb") as file, store.Upload(url) as uploading:
        shutil.copyfileobj(file, uploading)


if __name__ == "__main__":
    if sys.argv[1] == "upload":
        upload(Path(sys.argv[2]), sys.argv[3])
    else:
        store.delete([each.url for each in store.listing(sys.argv[2])])
