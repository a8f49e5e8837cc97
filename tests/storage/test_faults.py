"""Faults that pass are retried, and one that lasts is named."""

import os
import socket
import struct
import threading
from collections import Counter
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import pytest
import s3fs
import zarr

from streampca import errors
from streampca.errors import PassingFault
from streampca.storage.locations import created, locate
from tests.support import contents, run, sample

ROWS = sample(20_000, 4)


@contextmanager
def flaky(upstream, fault):
    """A relay to an S3 server. `fault` gives "503", "reset" or None for each request."""

    class Relay(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (kind := fault(self.command, self.path)) == "503":
                self.send_error(503)
                return
            with closing(HTTPConnection(upstream.removeprefix("http://"))) as connection:
                headers = {name: v for name, v in self.headers.items() if name != "Expect"}
                connection.request(self.command, self.path, body, headers)
                answer = connection.getresponse()
                content = answer.read()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if kind else content)
            if kind:
                self.connection.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                self.close_connection = True

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{relay.server_port}"
        finally:
            relay.shutdown()


@contextmanager
def through(fault):
    """Send S3's requests by the relay, with the client's own retries off."""
    with flaky(os.environ["AWS_ENDPOINT_URL"], fault) as url, pytest.MonkeyPatch.context() as patch:
        options = {"endpoint_url": url, "config_kwargs": {"retries": {"total_max_attempts": 1}}}
        patch.setitem(fsspec.config.conf, "s3", options)
        patch.setattr(s3fs.S3FileSystem, "retries", 1)
        patch.setattr(errors, "_FIRST_WAIT", 0.001)
        yield url


@pytest.fixture
def stored(store, bucket, small_tasks):
    zarr.create_array("in.zarr", data=ROWS, chunks=(5_000, 4))
    store.put("in.zarr/", f"{bucket}/in.zarr", recursive=True)
    return f"{bucket}/in.zarr"


@pytest.mark.parametrize("kind", ["503", "reset"])
def test_reads_and_writes_outlast_a_passing_fault(store, bucket, stored, kind):
    seen = Counter()

    def fault(method, path):
        if (
            method != "HEAD"
            and path.endswith(("c/1/0", "part-00001.parquet"))
            and "/out/s." not in path
        ):
            seen[method] += 1
            return kind if seen[method] <= 2 else None
        return None

    with through(fault):
        run(stored, 2, f"{bucket}/out/s.parquet", f"{bucket}/out/m.pca")
    assert seen["GET"] > 2
    assert seen["PUT"] > 2 or kind == "reset"  # The answer to a PUT has no body to cut.
    store.get(f"{bucket}/out", "fetched", recursive=True)
    run("in.zarr", 2, "expected/s.parquet", "expected/m.pca")
    assert contents("fetched") == contents("expected")


@pytest.mark.parametrize("kind", ["503", "reset"])
def test_a_lasting_fault_names_the_file_and_never_passes_for_an_absent_chunk(stored, kind):
    with (
        through(lambda _, path: kind if path.endswith("/c/2/0") else None),
        pytest.raises(PassingFault, match=r"Cannot read s3://.*in.zarr/c/2/0"),
    ):
        run(stored)


def test_a_writer_that_fails_leaves_its_replacements_file_alone(bucket):
    for path in (Path("part").absolute(), locate(f"{bucket}/part")):
        with pytest.raises(ZeroDivisionError), created(path, Path()) as slow:  # noqa: PT012
            slow.write(b"ha")
            with created(path, Path()) as replacement:
                replacement.write(b"whole")
            raise ZeroDivisionError
        assert path.read_bytes() == b"whole"
    assert os.listdir() == ["part"]
