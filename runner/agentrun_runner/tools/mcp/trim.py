"""Bounds a JSON-RPC message while it is read, so that a huge result is cut instead of held or refused.

Each member of the message's `result` keeps its first `budget` bytes. The rest is scanned and dropped, because `id`
and `isError` may come after it.
"""

import json
import re
from typing import Any, Final

from pydantic_core import from_json

from agentrun_runner.model.values import as_list, as_object, as_text

_STRING_BODY: Final = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_UP_TO_A_MARK: Final = re.compile(rb'[^"\[\]{}]*+')
_UP_TO_A_BRACKET: Final = re.compile(rb'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_MEMBER_NAME: Final = re.compile(rb'"(\w+)"\s*:\s*\Z')
_MEMBER_DEPTH: Final = 2
_MARK: Final = {"type": "text", "text": "[The rest of the result was too large to read.]"}


class Trimmer:
    """Feed it the bytes of one message, then take what is left."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._unscanned = bytearray()
        self._scanning = False
        self._kept, self._member = bytearray(), bytearray()
        self._depth, self._in_string = 0, False

    def feed(self, chunk: bytes) -> None:
        self._unscanned += chunk
        self._scanning |= len(self._unscanned) > self._budget
        if self._scanning:
            data = bytes(self._unscanned)
            self._unscanned = bytearray(data[self._scan(data) :])

    def finish(self) -> bytes:
        """The message, or nothing if not even its outline fits."""
        if not self._scanning:
            return bytes(self._unscanned)
        return bytes(self._kept) if len(self._kept) <= 4 * self._budget else b""

    def _scan(self, data: bytes) -> int:
        """Returns how far it got: all the way, or up to a final backslash, whose meaning is in the next chunk."""
        at = 0
        while at < len(data):
            inside = self._in_string or self._depth > _MEMBER_DEPTH
            run = _STRING_BODY if self._in_string else _UP_TO_A_BRACKET if inside else _UP_TO_A_MARK
            end = match.end() if (match := run.match(data, at)) else at
            mark = data[end : end + 1]
            self._keep(data[at:end], inside)
            if mark in (b"", b"\\"):
                return end
            self._in_string ^= mark == b'"'
            self._depth += (mark in b"[{") - (mark in b"]}")
            still_inside = self._in_string or self._depth > _MEMBER_DEPTH
            self._keep(mark, inside or still_inside)
            if inside and not still_inside:
                self._close_member()
            at = end + 1
        return at

    def _keep(self, data: bytes, inside: bool) -> None:
        target, room = (self._member, self._budget) if inside else (self._kept, 4 * self._budget)
        if len(target) <= room:
            target += data[: room + 1 - len(target)]

    def _close_member(self) -> None:
        member, self._member = bytes(self._member), bytearray()
        if len(member) > self._budget:
            name = _MEMBER_NAME.search(self._kept[-64:])
            member = json.dumps(_start_of(name[1] if name else b"", member), ensure_ascii=False).encode()
        self._keep(member, inside=False)


def _start_of(name: bytes, head: bytes) -> Any:
    """What stands in for a member of which only the head was kept. A part of a list of tools is worse than none."""
    try:
        value = from_json(head, allow_partial="trailing-strings")
    except ValueError:
        value = None
    if name != b"content":
        return value if name in (b"structuredContent", b"message") else None
    *whole, last = as_list(value) or [None]
    # The last block stays only if it is long enough to be cut again, by the loop, which splits no secret.
    text = as_text(as_object(last).get("text") or as_object(as_object(last).get("resource")).get("text"))
    return [*whole, *([{"type": "text", "text": text}] if len(text.encode()) > len(head) // 8 else []), _MARK]


class Lines:
    """Splits a stream into lines, each trimmed as one message. Text around the JSON, such as `data:`, is kept."""

    def __init__(self, budget: int) -> None:
        self._budget, self._line = budget, Trimmer(budget)

    def feed(self, chunk: bytes) -> list[bytes]:
        *ends, start = chunk.split(b"\n")
        lines = []
        for end in ends:
            self._line.feed(end)
            lines.append(self._line.finish())
            self._line = Trimmer(self._budget)
        self._line.feed(start)
        return lines
