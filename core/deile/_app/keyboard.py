"""Reading a line from the terminal without blocking the loop, so that Ctrl-C still works."""

import asyncio
import os
import sys
import termios


async def read_line(prompt: str, hidden: bool) -> str:
    loop, ready, terminal = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    original, mode = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    if hidden:
        mode[3] = mode[3] & ~termios.ECHO | termios.ECHONL  # The local flags: echo only the final newline.
    termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)  # Also discards what was typed before the prompt.
    print(prompt, end="", file=sys.stderr, flush=True)
    loop.add_reader(terminal, ready.set)
    try:
        await ready.wait()
        return os.read(terminal, 4096).decode(errors="replace")
    except asyncio.CancelledError:
        print(file=sys.stderr)
        raise
    finally:
        loop.remove_reader(terminal)
        termios.tcsetattr(terminal, termios.TCSANOW, original)
