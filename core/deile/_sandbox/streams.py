"""Copying bytes between connections."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

CHUNK_BYTES = 1 << 16


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


async def copy(source: Connection, destination: Connection) -> None:
    """Copy until the source ends, and then tell the destination that nothing more will come."""
    with suppress(OSError):
        while data := await source.reader.read(CHUNK_BYTES):
            destination.writer.write(data)
            await destination.writer.drain()
        if destination.writer.can_write_eof():
            destination.writer.write_eof()
            return
    destination.writer.close()


async def join(one: Connection, other: Connection) -> None:
    await asyncio.gather(copy(one, other), copy(other, one))
