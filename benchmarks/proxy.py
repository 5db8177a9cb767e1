"""A loopback proxy that makes a local S3 server behave like a cloud's bucket.

A cloud gives each connection a limited rate and each request a delay, so there speed comes from
how many requests are in flight, which a local server never shows. AWS advises one request for
each 85 to 90 MB/s. The default rate is a thirtieth of that, so that two cores can carry the
traffic of a fast machine: multiply a measured throughput by 30 for the cloud's.

As a program it prints its own port, and then serves.
"""

import argparse
import asyncio
import random
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

CHUNK = 1 << 16
SLOW_RATE, SLOW_DELAY = 0.1, 1.0  # of a request in the slow tail: its share of the rate, seconds


class Wire:
    def __init__(self):
        self._free_at = 0.0

    def wait_for(self, size, rate):
        now = time.monotonic()
        self._free_at = max(self._free_at, now - 0.05) + size / rate
        return self._free_at - now


async def serve(options):
    chance, shared = random.Random(1), {True: Wire(), False: Wire()}

    async def connection(client_reader, client_writer):
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", options.port)
        is_unanswered = is_slow = False

        async def carry(reader, writer, is_request):
            nonlocal is_unanswered, is_slow
            own = Wire()
            with suppress(OSError):
                while data := await reader.read(CHUNK):
                    if is_request and not is_unanswered:
                        is_unanswered, is_slow = True, chance.random() < options.tail
                    elif is_unanswered and not is_request:
                        is_unanswered = False
                        await asyncio.sleep(SLOW_DELAY if is_slow else options.delay / 1000)
                    wait = own.wait_for(len(data), options.rate * 1e6 * SLOW_RATE**is_slow)
                    if options.total:
                        total = shared[is_request].wait_for(len(data), options.total * 1e6)
                        wait = max(wait, total)
                    await asyncio.sleep(wait)
                    writer.write(data)
                    await writer.drain()
            writer.close()

        await asyncio.gather(
            carry(client_reader, server_writer, True), carry(server_reader, client_writer, False)
        )

    server = await asyncio.start_server(connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


@contextmanager
def distant(port, *flags):
    """Yields the proxy's port. It has a process of its own, so that it slows no contender."""
    command = [sys.executable, __file__, str(port), *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as proxy:
        try:
            yield int(proxy.stdout.readline())
        finally:
            proxy.kill()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int, help="the server's")
    parser.add_argument("--rate", type=float, default=3, help="MB/s for each connection")
    parser.add_argument("--delay", type=float, default=30, help="ms before each reply")
    parser.add_argument("--total", type=float, help="MB/s for all together, each way")
    parser.add_argument("--tail", type=float, default=0, help="the share of slow requests")
    asyncio.run(serve(parser.parse_args()))
