"""Outgoing HTTP. A request is sent once, to the address that it names, and its answer is read within bounds.

aiohttp's defaults break each of these: it sends an idempotent method again when the connection drops, follows
redirects and keeps cookies. Every session comes from here, so that no caller has to remember.
"""

import asyncio
import math
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from agentrun_api.address import host_matches, is_link_local, is_loopback
from agentrun_api.model import Network

KEEP_ALIVE_SECONDS: Final = 1.5
"""Below the shortest idle timeout in common use (gunicorn's 2 s), so that no server closes as a request leaves."""
_CONNECT_SECONDS: Final = 30
_REDIRECTS: Final = frozenset({301, 302, 303, 307, 308})
_NO_TIMEOUT: Final = aiohttp.ClientTimeout()


class NotSent(aiohttp.ClientConnectionError):
    """The runner itself refused to send the request."""


class Dropped(aiohttp.ClientConnectionError):
    """The connection broke after the request may have left. aiohttp does not resend on this error."""


class Redirected(aiohttp.ClientError):
    def __init__(self, status: int) -> None:
        super().__init__(f"HTTP {status}: a redirect, which is not followed")
        self.status = status


class NoAnswer(Exception):
    def __init__(self, message: str, *, sent: bool, timed_out: bool = False) -> None:
        super().__init__(message.encode(errors="replace").decode())
        self.sent = sent
        """The request may have arrived."""
        self.timed_out = timed_out


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes
    whole: bool = True
    """False if the body went on past the limit."""
    charset: str | None = None


def open_session(network: Network | None, *, keep_alive: float = KEEP_ALIVE_SECONDS) -> aiohttp.ClientSession:
    """A session with no timeout of its own. With `keep_alive` 0, each request has a new connection."""

    class Request(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **options: Any) -> None:
            host = url.raw_host or ""
            refuse_link_local(host, host)
            proxy = proxy_for(network, host)
            if proxy:
                options["proxy"] = URL(proxy)
            if url.scheme == "https" or (proxy or "").startswith("https:"):
                options["ssl"] = tls_context(network and network.ca_bundle)
            super().__init__(method, url, **options)

    reuse: dict[str, Any] = {"keepalive_timeout": keep_alive} if keep_alive else {"force_close": True}
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, resolver=_Resolver(), **reuse),
        request_class=Request,
        middlewares=(_once,),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_NO_TIMEOUT,
        headers={"User-Agent": "agentrun"},
        max_field_size=65536,
    )


def proxy_for(network: Network | None, host: str) -> str | None:
    if not network or is_loopback(host):
        return None
    direct = any(host_matches(pattern, host.removesuffix("."), None) for pattern in network.no_proxy)
    return None if direct else network.proxy_url


def refuse_link_local(host: str, address: str) -> None:
    if is_link_local(address):
        raise NotSent(f"{host} has a link-local address, which is refused")


@cache
def tls_context(ca_bundle: str | None) -> ssl.SSLContext:
    """Made on first use. In a pod, aiohttp's own contexts trust nothing: see `main`."""
    context = ssl.create_default_context()
    if not ca_bundle:
        return context
    try:
        # Only the comments of a bundle, or a byte order mark, can be other than ASCII.
        context.load_verify_locations(cadata=ca_bundle.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise NotSent("network.caBundle holds no usable PEM certificate") from None
    return context


def header_value(text: str) -> str | None:
    """A Secret's value as a header, less the line end that a file leaves on it. None if no header can hold it."""
    value = text.strip().removeprefix("\ufeff")
    return value if value.isascii() and value.isprintable() else None


def connect_timeout(seconds: float) -> aiohttp.ClientTimeout:
    """Gives up on connecting just before the whole request would time out, so that the two can be told apart."""
    return aiohttp.ClientTimeout(connect=min(_CONNECT_SECONDS, 0.9 * seconds), ceil_threshold=math.inf)


def no_answer(error: Exception) -> NoAnswer:
    """What an error from a session means for the request."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return NoAnswer("timed out before a connection was made", sent=False, timed_out=True)
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return NoAnswer(f"the proxy answered HTTP {error.status}", sent=False)
    if isinstance(error, aiohttp.ClientConnectorError):
        return NoAnswer(f"cannot connect to {error.host}:{error.port}: {error.os_error}", sent=False)
    if isinstance(error, NotSent | aiohttp.InvalidURL):
        return NoAnswer(str(error), sent=False)
    # aiohttp's own words can quote a part of the answer, and so a part of a secret.
    return NoAnswer(f"the connection broke before a whole answer came ({type(error).__name__})", sent=True)


async def exchange(
    session: aiohttp.ClientSession,
    method: str,
    url: URL,
    headers: Mapping[str, str],
    body: bytes | None,
    *,
    seconds: float,
    limit: int,
) -> Response:
    """One request within `seconds` in total, and up to `limit` bytes of its decompressed answer. Raises NoAnswer."""
    try:
        async with (
            asyncio.timeout(seconds),
            session.request(method, url, headers=headers, data=body, timeout=connect_timeout(seconds)) as answer,
        ):
            content = await read_some(answer, limit + 1)
            return Response(answer.status, answer.headers, content[:limit], len(content) <= limit, answer.charset)
    except Redirected as redirect:
        return Response(redirect.status, {}, b"a redirect, which is not followed")
    except Exception as error:
        if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ClientError):
            raise NoAnswer(f"no whole answer within {seconds:g} s", sent=True, timed_out=True) from None
        raise no_answer(error) from None


async def read_some(answer: aiohttp.ClientResponse, limit: int) -> bytes:
    """The body, or its first `limit` bytes. aiohttp decompresses only as much as is read."""
    parts = []
    while limit and (part := await answer.content.read(min(limit, 65536))):
        parts.append(part)
        limit -= len(part)
    return b"".join(parts)


async def _once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    try:
        answer = await send(request)
    except aiohttp.ClientConnectorError:
        raise
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise Dropped("the connection broke") from error
    if answer.status in _REDIRECTS:
        answer.close()
        raise Redirected(answer.status)
    return answer


class _Resolver(aiohttp.ThreadedResolver):
    """Checks the very addresses that are then connected to, so that a name cannot change in between."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        for result in found:
            refuse_link_local(host, result["host"])
        return found
