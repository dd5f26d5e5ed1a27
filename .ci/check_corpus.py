"""Runs the corpus check in the given folder from disk, over HTTP with and without ranges, and from S3."""

import os
import subprocess
import sys
from pathlib import Path

import s3fs

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.support import servers

shared = Path(sys.argv[1]).resolve()


def check(*arguments: str, **environment: str) -> None:
    subprocess.run([sys.executable, shared / "check_corpus.py", *arguments], env=os.environ | environment, check=True)


check()
for serve in (servers.nginx, servers.python_server):
    with serve(shared / "corpus") as url:
        check("--base-url", url)
with servers.moto() as options:
    s3fs.S3FileSystem(**options).put(str(shared / "corpus"), "bucket/corpus", recursive=True)
    keys = {"AWS_ACCESS_KEY_ID": options["key"], "AWS_SECRET_ACCESS_KEY": options["secret"]}
    check("--base-url", "s3://bucket/corpus", AWS_ENDPOINT_URL=options["endpoint_url"], **keys)
