"""A child process that is spoken to over its standard streams, and that cannot outlive the run."""

import asyncio
import os
import sys
from asyncio.subprocess import PIPE
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Final

from agentrun_runner.tools import warden

_TAIL_BYTES: Final = 65536


class Child:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout and process.stderr
        self.stdin, self.stdout = process.stdin, process.stdout
        self._process, self._tail = process, b""
        self._drain = asyncio.create_task(self._keep_tail(process.stderr))

    async def _keep_tail(self, stderr: asyncio.StreamReader) -> None:
        # What a tool prints may be content or a secret, so it is kept out of the pod's log.
        while chunk := await stderr.read(_TAIL_BYTES):
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    def last_words(self, secrets: Iterable[str]) -> str:
        """Once it has stopped: its exit status, and the end of its stderr."""
        text = self._tail.decode(errors="replace")
        for secret in filter(None, secrets):  # before the cut, which could split one
            text = text.replace(secret, "[secret]")
        return f"exit status {self._process.returncode}: {' '.join(text[-400:].split())}".removesuffix(": ")

    async def close(self) -> None:
        self.stdin.close()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(warden.GRACE_SECONDS + 2):
                    while await self.stdout.read(_TAIL_BYTES):
                        pass
                    await self._drain
                    await self._process.wait()
        finally:
            self._drain.cancel()


@asynccontextmanager
async def spawn(command: Sequence[str], env: Mapping[str, str], *, line_limit: int = 65536) -> AsyncIterator[Child]:
    """On leaving, the command and all that it started get SIGTERM, and SIGKILL a second later."""
    # The child has the same user, and could otherwise read the runner's environment and memory through /proc.
    warden.prctl(warden.PR_SET_DUMPABLE, 0)
    theirs, ours = os.pipe()
    with open(ours, "wb") as lifeline:
        with open(theirs, "rb"):
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", "-S", warden.__file__, str(theirs), *command),
                stdin=PIPE,
                stdout=PIPE,
                stderr=PIPE,
                env=env,
                pass_fds=[theirs],
                start_new_session=True,
                limit=line_limit,
            )
        child = Child(process)
        try:
            yield child
        finally:
            lifeline.close()
            await child.close()
