"""An S3 server on loopback, with dummy keys, for the benchmarks and the tests."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def server():
    """Start moto's server, point this process and its children at it, and yield a client."""
    import s3fs

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    environment |= {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)]
    with (
        patch.dict(os.environ, environment, clear=True),
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process,
    ):
        try:
            _wait_for(port)
            yield _client(s3fs)
        finally:
            process.terminate()


@contextmanager
def serving(*paths):
    """Yield the URL of a bucket that holds these files and folders."""
    with server() as store:
        store.mkdir("benchmarks")
        for path in paths:
            store.put(str(path), f"benchmarks/{path.name}", recursive=True)
        yield "s3://benchmarks"


def download_seconds(url):
    """Fetch everything twice, as the two passes do, in ranges of 8 MB."""
    import s3fs

    store, began = _client(s3fs), time.perf_counter()
    for key, details in 2 * list(store.find(url, detail=True).items()):
        for start in range(0, details["size"], 8 << 20):
            store.cat_file(key, start=start, end=min(start + (8 << 20), details["size"]))
    return time.perf_counter() - began


def _client(s3fs):
    return s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"], use_listings_cache=False)


def _wait_for(port):
    for _ in range(300):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)
    raise TimeoutError("moto's server did not start")
