"""A connection to a tool's process or server, which is opened again when it is lost."""

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Final, Generic, TypeVar

START_SECONDS: Final = 30
"""The least time that a process or a server gets to become ready."""
_CLOSE_SECONDS: Final = 4

T = TypeVar("T")


class Unreachable(Exception):
    """A connection could not be opened. The message says why."""


@dataclass(eq=False)
class Line(Generic[T]):
    """One connection. A task of its own holds it, so that no caller's cancellation or failure can tear it in half."""

    opened: asyncio.Future[T | Unreachable]
    task: asyncio.Task[None] = field(init=False)
    users: int = 0
    retired: bool = False

    async def ready(self) -> T:
        outcome = await asyncio.shield(self.opened)
        if isinstance(outcome, Unreachable):
            raise outcome
        return outcome


class Link(Generic[T]):
    def __init__(self, connect: Callable[[], AbstractAsyncContextManager[T]], alive: Callable[[T], bool]) -> None:
        self._connect, self._alive = connect, alive
        self._current: Line[T] | None = None
        self._lines: set[Line[T]] = set()

    def take(self) -> Line[T]:
        """The connection in use, or a new one. Each take is paired with a `give_back`."""
        line = self._current
        if line and line.opened.done():
            opened = line.opened.result()
            if isinstance(opened, Unreachable) or line.task.done() or not self._alive(opened):
                self.retire(line)
        if not line or line.retired:
            line = self._current = new = Line(asyncio.get_running_loop().create_future())
            new.task = asyncio.create_task(self._hold(new))
            new.task.add_done_callback(lambda _: self._lines.discard(new))
            self._lines.add(new)
        line.users += 1
        return line

    def give_back(self, line: Line[T]) -> None:
        line.users -= 1
        if line.retired:
            self.retire(line)

    def retire(self, line: Line[T]) -> None:
        """Start no more calls on it, and close it once those under way are over."""
        line.retired = True
        if not line.users:
            _hang_up(line)

    async def first(self, seconds: float) -> T:
        """Open the first connection. Raises Unreachable."""
        line, seconds = self.take(), max(seconds, START_SECONDS)
        try:
            return await asyncio.wait_for(line.ready(), seconds)
        except TimeoutError:
            raise Unreachable(f"it was not ready within {seconds} s") from None
        finally:
            self.give_back(line)

    async def close(self) -> None:
        for line in self._lines:
            _hang_up(line)
        if self._lines:
            _, late = await asyncio.wait([line.task for line in self._lines], timeout=_CLOSE_SECONDS)
            for task in late:
                task.cancel()

    async def _hold(self, line: Line[T]) -> None:
        failure = Unreachable("the connection was closed")
        try:
            async with self._connect() as connection:
                line.opened.set_result(connection)
                await asyncio.Event().wait()
        except Exception as error:
            failure = Unreachable(describe(error))
        finally:
            if not line.opened.done():
                line.opened.set_result(failure)


def _hang_up(line: Line[T]) -> None:
    if not line.task.cancelling():  # a second cancellation would cut the clean-up short
        line.task.cancel()


def describe(error: BaseException) -> str:
    """Only our own messages are shown: a library's may quote a part of a secret."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) if isinstance(error, Unreachable) else type(error).__name__
