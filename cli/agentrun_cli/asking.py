"""Questions to the person at the terminal."""

import asyncio
import os
import sys
import termios


def on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


async def ask(question: str) -> str:
    """One line. What was typed before the question is dropped, so it cannot approve a call that nobody has seen."""
    terminal, loop, typed = sys.stdin.fileno(), asyncio.get_running_loop(), asyncio.Event()
    termios.tcflush(terminal, termios.TCIFLUSH)
    print(question, end=" ", file=sys.stderr, flush=True)
    loop.add_reader(terminal, typed.set)
    try:
        await typed.wait()
    except asyncio.CancelledError:
        print(file=sys.stderr)
        raise
    finally:
        loop.remove_reader(terminal)
    if not (line := os.read(terminal, 4096)):
        print(file=sys.stderr)
        raise EOFError
    return line.decode(errors="replace").strip()
