"""Carries the SDK's HTTP requests over the runner's own session, so that the same rules hold as for any other."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Final

import aiohttp
import httpx2
from yarl import URL

from agentrun_runner.http import Redirected, connect_timeout, no_answer
from agentrun_runner.tools.mcp.trim import Lines, Trimmer

_SET_BY_AIOHTTP: Final = frozenset({"host", "connection", "content-length", "accept-encoding", "user-agent"})
_GOODBYE: Final = aiohttp.ClientTimeout(total=1)


@dataclass
class Exchange:
    """What became of the latest POST of one operation. The SDK's errors do not tell a refusal from a lost answer."""

    idempotency_key: str | None = None
    sent: bool = True
    status: int | None = None
    trouble: str | None = None


EXCHANGE: Final = ContextVar[Exchange]("exchange")
"""The SDK sends each message in the context of the task that wrote it."""


class Carrier(httpx2.AsyncBaseTransport):
    def __init__(self, session: aiohttp.ClientSession, headers: dict[str, str], budget: int) -> None:
        self._session, self._headers, self._budget = session, headers, budget

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if request.method == "GET" and "last-event-id" not in request.headers:
            return httpx2.Response(405)  # nothing that a server says unasked is used, so no stream is held open for it
        exchange = EXCHANGE.get(Exchange()) if request.method == "POST" else Exchange()
        headers = self._headers | {name: text for name, text in request.headers.items() if name not in _SET_BY_AIOHTTP}
        if exchange.idempotency_key:
            headers["idempotency-key"] = exchange.idempotency_key
        exchange.status = exchange.trouble = None
        try:
            answer = await self._session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=headers,
                data=await request.aread() or None,
                timeout=_GOODBYE if request.method == "DELETE" else connect_timeout(10),
            )
        except Redirected as redirect:
            exchange.status, exchange.trouble = redirect.status, str(redirect)
            raise httpx2.RequestError(exchange.trouble) from None
        except Exception as error:
            lost = no_answer(error)
            exchange.sent, exchange.trouble = lost.sent, str(lost)
            raise httpx2.RequestError(exchange.trouble) from None
        exchange.status = answer.status
        kept = {name: answer.headers[name] for name in ("content-type", "mcp-session-id") if name in answer.headers}
        return httpx2.Response(answer.status, headers=kept, stream=_Body(answer, self._budget))


class _Body(httpx2.AsyncByteStream):
    def __init__(self, answer: aiohttp.ClientResponse, budget: int) -> None:
        self._answer, self._budget = answer, budget

    async def __aiter__(self) -> AsyncIterator[bytes]:
        lines, whole = Lines(self._budget), Trimmer(self._budget)
        streamed = self._answer.content_type == "text/event-stream"
        try:
            async for chunk in self._answer.content.iter_chunked(65536):
                if streamed:
                    yield b"".join(line + b"\n" for line in lines.feed(chunk))
                else:
                    whole.feed(chunk)
        except (aiohttp.ClientError, OSError) as error:
            raise httpx2.ReadError(str(no_answer(error))) from None
        yield whole.finish()

    async def aclose(self) -> None:
        self._answer.close()
