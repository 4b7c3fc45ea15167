"""Starting programs in ways that the core's runner cannot: with two-way pipes, on the terminal, or as a daemon."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

from deile._system.process import Process, start

_LINE_BYTES = 64_000_000


@asynccontextmanager
async def start_with_pipes(
    argv: Sequence[str], *, cwd: Path, env: Mapping[str, str]
) -> AsyncIterator[tuple[Process, asyncio.StreamReader, asyncio.StreamWriter]]:
    """Run a program while the block lasts. Yields the process, its stdout and its stdin.

    `Process.read` returns its stderr.
    """
    loop = asyncio.get_running_loop()
    with ExitStack() as our_ends, ExitStack() as child_ends:
        child_stdin, our_stdin = os.pipe()
        our_stdout, child_stdout = os.pipe()
        child_ends.callback(os.close, child_stdin)
        child_ends.callback(os.close, child_stdout)
        stdout_file = our_ends.enter_context(os.fdopen(our_stdout, "rb", 0))
        stdin_file = our_ends.enter_context(os.fdopen(our_stdin, "wb", 0))

        reader = asyncio.StreamReader(_LINE_BYTES)
        read_transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), stdout_file)
        our_ends.callback(read_transport.close)
        write_transport, write_protocol = await loop.connect_write_pipe(
            lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), stdin_file
        )

        def close_stdin() -> None:
            if not stdin_file.closed and write_transport.get_write_buffer_size():
                write_transport.abort()  # Closing would wait for a dead program to read the rest.
            else:
                write_transport.close()

        our_ends.callback(close_stdin)
        process = await start(argv, cwd=cwd, env=env, pipes=(child_stdin, child_stdout), sweep=True)
        child_ends.close()
        try:
            yield process, reader, asyncio.StreamWriter(write_transport, write_protocol, None, loop)
        finally:
            await process.stop()


async def run_interactively(argv: Sequence[str], *, env: Mapping[str, str]) -> int:
    """Hand the terminal to a program until it exits."""
    child = await asyncio.create_subprocess_exec(*argv, env=env)
    try:
        return await child.wait()
    finally:
        with suppress(ProcessLookupError):
            child.kill()


def start_daemon(argv: Sequence[str], *, cwd: Path, env: Mapping[str, str], log: Path) -> subprocess.Popen[bytes]:
    """Start a daemon that is meant to outlive DEILE and its terminal, with its output added to `log`."""
    with log.open("ab") as file:
        return subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
