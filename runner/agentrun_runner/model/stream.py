"""A streamed answer, put together into the plain form."""

import re
from dataclasses import dataclass, field
from typing import Any

from agentrun_api.base import JsonObject
from agentrun_runner.model.errors import error_in
from agentrun_runner.model.values import as_list, as_object, as_text, clean_text, load


@dataclass
class _Call:
    fields: JsonObject = field(default_factory=dict)
    name: str = ""
    pieces: list[Any] = field(default_factory=list)

    def is_whole(self) -> bool:
        last = self.pieces[-1] if self.pieces else ""
        if not isinstance(last, str):
            return True
        return last.endswith("}") and load("".join(map(as_text, self.pieces))) is not None

    def whole(self) -> JsonObject:
        texts = [piece for piece in self.pieces if isinstance(piece, str)]
        # A mixture of text and objects stays a list, which is no valid arguments.
        objects = self.pieces[0] if len(self.pieces) == 1 else self.pieces
        arguments = clean_text("".join(texts)) if len(texts) == len(self.pieces) else objects
        return self.fields | {"function": {"name": self.name, "arguments": arguments}}


@dataclass
class _Message:
    texts: dict[str, list[str]] = field(default_factory=dict)
    fields: JsonObject = field(default_factory=dict)
    calls: list[_Call] = field(default_factory=list)
    latest: dict[int | None, _Call] = field(default_factory=dict)

    def add(self, delta: JsonObject) -> None:
        for key, value in delta.items():
            if key == "tool_calls":
                for piece in as_list(value):
                    self._add_call(as_object(piece))
            elif key == "function_call" and value:
                self._add_call({"function": value})
            elif key == "content":
                self.texts.setdefault(key, []).append(text_of(value))
            elif isinstance(value, str) and key != "role":
                self.texts.setdefault(key, []).append(value)
            elif isinstance(value, list):
                self.fields[key] = as_list(self.fields.get(key))
                self.fields[key] += value
            elif value is not None:
                self.fields[key] = value

    def _add_call(self, piece: JsonObject) -> None:
        index = piece["index"] if isinstance(piece.get("index"), int) else None
        function, identity = as_object(piece.get("function")), as_text(piece.get("id"))
        name, call = as_text(function.get("name")), self.latest.get(index)
        # Some servers put every call at index 0. A new id starts a new call; with no ids, a name after a whole call.
        known = call and call.fields.get("id")
        if not call or (identity not in ("", known) if known else name and call.is_whole()):
            call = self.latest[index] = _Call()
            self.calls.append(call)
        call.fields |= {key: value for key, value in piece.items() if value and key not in ("index", "function")}
        if name != call.name:  # the whole name may come again with each piece
            call.name += name
        if function.get("arguments") not in (None, ""):
            call.pieces.append(function["arguments"])

    def whole(self) -> JsonObject:
        texts = {key: "".join(parts) for key, parts in self.texts.items()}
        return self.fields | texts | {"tool_calls": [call.whole() for call in self.calls]}


def text_of(content: Any) -> str:
    """A message's text, which some servers give as a list of parts."""
    parts = (as_object(part) for part in as_list(content))
    return as_text(content) or "".join(as_text(part.get("text")) for part in parts if part.get("type") == "text")


def is_stream(text: str) -> bool:
    return re.match(r"\s*(data|event|id|retry|error)?:", text) is not None


def assemble(text: str) -> JsonObject | None:
    """The answer or the error that the events add up to, or None if the stream broke off."""
    head: JsonObject = {}
    message, finish, done = _Message(), None, False
    for event in re.sub(r"\r\n?", "\n", text).split("\n\n"):
        lines = [line.partition(":") for line in event.split("\n")]
        data = "\n".join(value for name, _, value in lines if name in ("data", "error")).strip()
        if done := data == "[DONE]":
            break
        if not data:
            continue
        chunk = load(data)
        if any(name == "error" or (name, value.strip()) == ("event", "error") for name, _, value in lines):
            return {"error": error_in(chunk) or chunk or data}
        if error := error_in(chunk):
            return {"error": error}
        if not isinstance(chunk, dict):
            return None
        head |= {key: value for key, value in chunk.items() if value or key == "created"}  # the last usage wins
        for choice in map(as_object, as_list(chunk.get("choices"))):
            if not choice.get("index"):
                message.add(as_object(choice.get("delta")))
                finish = choice.get("finish_reason") or finish
    if not (done or finish):
        return None
    choice = {"index": 0, "message": message.whole(), "finish_reason": finish}
    return head | {"object": "chat.completion", "choices": [choice]}
