"""Reading a line from the terminal without blocking the loop, so that Ctrl-C still works."""

import asyncio
import os
import sys
import termios


async def read_line(prompt: str, hidden: bool) -> str:
    loop, ready, terminal = asyncio.get_running_loop(), asyncio.Event(), sys.stdin.fileno()
    usual, mode = termios.tcgetattr(terminal), termios.tcgetattr(terminal)
    if hidden:
        mode[3] = mode[3] & ~termios.ECHO | termios.ECHONL
    termios.tcsetattr(terminal, termios.TCSAFLUSH, mode)  # What was typed before the question is no answer to it.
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
        termios.tcsetattr(terminal, termios.TCSANOW, usual)
