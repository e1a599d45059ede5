"""Relays loopback ports to Unix sockets in the working directory, so that a container needs no network for the fakes.

`relay.py inside PORT...` runs beside the container, and `relay.py outside PORT...` beside the fakes.
"""

import asyncio
import sys
from contextlib import closing, suppress
from functools import partial


async def copy_stream(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()


async def relay_connection(connect, reader, writer):
    remote_reader, remote_writer = await connect()
    await asyncio.gather(copy_stream(reader, remote_writer), copy_stream(remote_reader, writer))


async def main(side, *ports):
    for port in ports:
        if side == "inside":
            await asyncio.start_server(
                partial(relay_connection, partial(asyncio.open_unix_connection, port)), "127.0.0.1", port
            )
        else:
            await asyncio.start_unix_server(
                partial(relay_connection, partial(asyncio.open_connection, "127.0.0.1", port)), port
            )
    print("ready", flush=True)
    await asyncio.sleep(900)


asyncio.run(main(*sys.argv[1:]))
