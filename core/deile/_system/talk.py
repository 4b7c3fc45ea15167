"""A program that is spoken to through its stdin and stdout."""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from deile._system.process import Process, start

_LINE_BYTES = 64_000_000


@asynccontextmanager
async def talking(
    argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]
) -> AsyncIterator[tuple[Process, asyncio.StreamReader, asyncio.StreamWriter]]:
    """The process, whose `read` gives its stderr; its stdout; and its stdin. All of it ends with the block."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(_LINE_BYTES)
    with ExitStack() as ours, ExitStack() as theirs:
        (source, feed), (drain, sink) = os.pipe(), os.pipe()
        theirs.callback(os.close, source)
        theirs.callback(os.close, sink)
        output, input = ours.enter_context(os.fdopen(drain, "rb", 0)), ours.enter_context(os.fdopen(feed, "wb", 0))
        reading, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), output)
        ours.callback(reading.close)
        writing, flow = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), input
        )
        ours.callback(
            lambda: writing.abort() if not input.closed and writing.get_write_buffer_size() else writing.close()
        )
        process = await start(argv, cwd=cwd, env=env, pipes=(source, sink), sweep=True)
        theirs.close()
        try:
            yield process, reader, asyncio.StreamWriter(writing, flow, None, loop)
        finally:
            await process.stop()
