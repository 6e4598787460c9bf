"""The journal, over HTTPS. It tries again for a minute: a batch carries its number, so that is safe."""

import asyncio
import random
import ssl
import time
from pathlib import Path
from typing import Final

import aiohttp

from agentrun_api.journal import (
    APPEND_PATH,
    HANDOVER_PATH,
    Batch,
    Fenced,
    Handover,
    JournalGone,
    JournalUnavailable,
    Receipt,
)

PATIENCE_SECONDS: Final = 60.0
_ATTEMPT: Final = aiohttp.ClientTimeout(total=20, connect=3)


class JournalClient:
    def __init__(self, url: str, uid: str, ca: str, token_file: Path, patience: float = PATIENCE_SECONDS) -> None:
        self._handover_url, self._append_url = (url + path.format(uid=uid) for path in (HANDOVER_PATH, APPEND_PATH))
        self._token_file, self._patience = token_file, patience
        self._headers: dict[str, str] = {}
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=ca)
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls), timeout=_ATTEMPT, cookie_jar=aiohttp.DummyCookieJar()
        )

    async def close(self) -> None:
        await self._http.close()

    async def handover(self) -> Handover:
        return Handover.model_validate_json(await self._request("GET", self._handover_url, None))

    async def append(self, batch: Batch) -> Receipt:
        body = batch.model_dump_json(exclude_none=True).encode()
        return Receipt.model_validate_json(await self._request("POST", self._append_url, body))

    async def _request(self, method: str, url: str, body: bytes | None) -> bytes:
        deadline, pause = time.monotonic() + self._patience, 0.05
        while True:
            if not self._headers:
                token = self._token_file.read_text().strip()
                self._headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            try:
                async with self._http.request(
                    method, url, data=body, headers=self._headers, allow_redirects=False
                ) as response:
                    if response.status == 200:
                        return await response.read()
                    trouble = _trouble(response.status)
            except (aiohttp.ClientError, TimeoutError) as error:
                trouble = type(error).__name__
            self._headers = {}  # the kubelet renews the token in its file
            if time.monotonic() + pause > deadline:
                raise JournalUnavailable(trouble)
            await asyncio.sleep(pause * random.uniform(0.5, 1))
            pause = min(pause * 2, 2)


def _trouble(status: int) -> str:
    """Raises for a status that another try cannot change."""
    if status == 403:
        raise Fenced
    if status == 404:
        raise JournalGone
    if status in (400, 413, 422):
        raise ValueError(f"the journal refused a batch with status {status}")
    return f"status {status}"
