"""What one attempt at a model request comes to."""

from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from agentrun_api.base import JsonObject


class Usage(NamedTuple):
    input_tokens: int
    output_tokens: int


class Call(Struct, frozen=True):
    id: str | None
    """The server's id, which may be missing or reused."""
    name: str
    arguments: JsonObject
    """Empty when there is a `problem`, so that broken text never enters the history."""
    problem: str | None = None
    """Why the arguments are no JSON object that may be used. It quotes none of them."""
    extra: JsonObject = {}
    """Fields of the call that go back as they came, such as a signature."""


class Reply(Struct, frozen=True):
    text: str
    """Without a leading <think> block that the server left in it."""
    calls: tuple[Call, ...] = ()
    usage: Usage | None = None
    cut: bool = False
    """The reply reached its output cap, whatever its finish reason says."""
    stray_call: bool = False
    """It has no calls, but its text holds one that the server did not parse."""
    extra: JsonObject = {}
    """Fields of the message that go back as they came, such as reasoning."""
    body: JsonObject = {}
    """The whole answer in its plain, unstreamed form, for the gateway."""


class Trouble(Enum):
    BUSY = auto()
    """Worth another try: a 429, a 5xx, a timeout, a broken or unreadable answer."""
    DOWN = auto()
    """Worth another try, and nobody serves the model: no connection, or a 502, 503 or 504."""
    RESEND = auto()
    """The client has learnt the server's word for the output cap. The next attempt is no retry."""
    OVERFLOW = auto()
    FATAL = auto()


class Failure(Struct, frozen=True):
    trouble: Trouble
    message: str
    """What the server said, or what went wrong on the way. It is never cut in the middle of a word."""
    status: int | None = None
    retry_after: float | None = None
    spent: bool = False
    """The server may have done the work, so the reservation is charged."""
