"""A relay on loopback that gives a local server the delay and the rate of a real object store."""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from unittest.mock import patch

_DELAY, _RATE = 0.02, 90e6  # seconds before each answer, and bytes a second on each connection
_PIECE = 1 << 20


@contextmanager
def relayed():
    """Send this process's children to the S3 server by way of the relay."""
    command = [sys.executable, "-m", __name__, os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as relay:
        try:
            endpoint = f"http://127.0.0.1:{int(relay.stdout.readline())}"
            with patch.dict(os.environ, AWS_ENDPOINT_URL=endpoint):
                yield
        finally:
            relay.terminate()


async def _relay(client_reader, client_writer):
    server_reader, server_writer = await asyncio.open_connection(
        "127.0.0.1", int(sys.argv[1]), limit=_PIECE
    )
    due = 0.0

    async def carry(reader, writer, is_answer):
        nonlocal due
        with suppress(OSError):
            while piece := await reader.read(_PIECE):
                if is_answer:
                    due += len(piece) / _RATE
                    await asyncio.sleep(due - time.monotonic())
                else:
                    due = max(due, time.monotonic() + _DELAY) + len(piece) / _RATE
                writer.write(piece)
                await writer.drain()
        writer.close()

    await asyncio.gather(
        carry(client_reader, server_writer, False), carry(server_reader, client_writer, True)
    )


async def _serve():
    async with await asyncio.start_server(_relay, "127.0.0.1", 0) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve())
