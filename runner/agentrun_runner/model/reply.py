"""From the status and bytes of an answer to a Reply or a Failure. Nothing here does I/O."""

import re
from collections.abc import Callable
from typing import Any, Final

import orjson
from msgspec.structs import replace

from agentrun_api.base import MAX_COUNT, JsonObject
from agentrun_runner.model.answers import Call, Failure, Reply, Trouble, Usage
from agentrun_runner.model.errors import classify, error_in, shorten
from agentrun_runner.model.stray import has_stray_call
from agentrun_runner.model.stream import assemble, is_stream, text_of
from agentrun_runner.model.values import as_list, as_object, as_text, clean, clean_text, dump, load, read_arguments

MAX_CALLS: Final = 1024
"""A reply with more is a model that has run away."""

_NAME_LENGTH: Final = 256
_THINKING: Final = re.compile(r"\A\s*<think>.*?(</think>\s*|\Z)", re.DOTALL)
_CUT: Final = ("length", "max_tokens", "model_length", "model_context_window_exceeded")
_BROKEN_OFF: Final = ("error", "abort", "insufficient_system_resource")
# Other fields of a message, such as `annotations` and `refusal`, are ones that strict servers do not take back.
_ECHOED: Final = re.compile(r"reasoning|thinking|thought|signature|encrypted|extra_content|provider_specific_fields")


def read_chat(status: int, body: bytes, cap: int, offered: Callable[[str], bool]) -> Reply | Failure:
    """`offered` tells whether the request had a tool of some name."""
    text = body.decode("utf-8-sig", "replace")
    streamed = is_stream(text)
    document = assemble(text) if streamed else load(text)
    if not 200 <= status < 300:
        return classify(status, document, text)
    if error_in(document):
        failure = classify(status, document, text)
        # A stream's error may follow output, unless it is the only event.
        return replace(failure, spent=True) if streamed and '"delta"' in text else failure
    choice = as_object(next(iter(as_list(as_object(document).get("choices"))), None))
    if choice.get("error"):
        return replace(classify(status, choice, text), spent=True)
    if not isinstance(choice.get("message"), dict):
        problem = "the stream broke off" if streamed else f"the answer is no chat completion: {shorten(text)}"
        return Failure(Trouble.BUSY, problem, status, spent=True)
    return _unusable(choice, status) or _reply(as_object(document), choice, cap, offered)


def read_embeddings(status: int, body: bytes) -> Reply | Failure:
    try:
        document = orjson.loads(body)
    except orjson.JSONDecodeError:
        document = None
    if not 200 <= status < 300 or error_in(document):
        return classify(status, document, body.decode(errors="replace"))
    if not isinstance(as_object(document).get("data"), list):
        return Failure(Trouble.BUSY, "the answer holds no embeddings", status, spent=True)
    counts = as_object(document.get("usage"))
    tokens = _count(counts.get("prompt_tokens")) or _count(counts.get("total_tokens"))
    return Reply("", usage=Usage(tokens, 0) if tokens else None, body=document)


def read_usage(counts: JsonObject, *, produced: bool) -> Usage | None:
    """None unless the counts could be true. Reasoning counts as output, also where a server reports it apart."""
    prompt, completion = _count(counts.get("prompt_tokens")), _count(counts.get("completion_tokens"))
    if not prompt or completion is None:
        return None
    details = as_object(counts.get("completion_tokens_details"))
    reasoning = _count(details.get("reasoning_tokens")) or _count(counts.get("reasoning_tokens")) or 0
    apart = reasoning if reasoning > completion else 0
    output = max(completion + apart, (_count(counts.get("total_tokens")) or 0) - prompt)
    return Usage(prompt, output) if output or not produced else None


def _count(value: Any) -> int | None:
    return value if type(value) is int and 0 <= value <= MAX_COUNT else None


def _unusable(choice: JsonObject, status: int) -> Failure | None:
    """A reply that must not pass for an answer."""
    finish, message = as_text(choice.get("finish_reason")), choice["message"]
    if finish in _BROKEN_OFF:
        return Failure(Trouble.BUSY, f"the server broke the reply off ({finish})", status, spent=True)
    if finish == "content_filter":
        return Failure(Trouble.FATAL, "the server's content filter stopped the reply", status, spent=True)
    if (refusal := as_text(message.get("refusal"))) and not (message.get("content") or message.get("tool_calls")):
        return Failure(Trouble.FATAL, f"the model refused: {shorten(refusal)}", status, spent=True)
    if len(as_list(message.get("tool_calls"))) > MAX_CALLS:
        return Failure(Trouble.BUSY, f"the reply has more than {MAX_CALLS} tool calls", status, spent=True)
    return None


def _reply(document: JsonObject, choice: JsonObject, cap: int, offered: Callable[[str], bool]) -> Reply:
    message, counts = choice["message"], as_object(document.get("usage"))
    listed = message.get("tool_calls") or ([{"function": old}] if (old := message.get("function_call")) else [])
    given = [as_object(call) for call in (listed if isinstance(listed, list) else [listed])]
    calls = tuple(map(_call, given))
    plain = clean({key: value for key, value in message.items() if key not in ("tool_calls", "function_call")})
    text = text_of(plain.get("content"))
    extra = {key: value for key, value in plain.items() if value and _ECHOED.search(key)}
    said = _THINKING.sub("", text)
    plain |= {"role": "assistant", "content": text if text or not calls else None}
    if calls:
        plain["tool_calls"] = [_on_the_wire(call) for call in calls]
    only = clean(choice | {"index": 0, "message": None}) | {"message": plain}
    return Reply(
        text=said,
        calls=calls,
        usage=read_usage(counts, produced=bool(text or calls or extra)),
        cut=choice.get("finish_reason") in _CUT or (_count(counts.get("completion_tokens")) or 0) >= cap,
        stray_call=not calls and has_stray_call(said, offered),
        extra=extra,
        body=clean(document | {"choices": None}) | {"choices": [only]},
    )


def _call(given: JsonObject) -> Call:
    function = as_object(given.get("function"))
    arguments, problem = read_arguments(function.get("arguments"))
    name = clean_text(as_text(function.get("name")))
    known = ("id", "type", "index", "function")
    return Call(
        id=clean_text(as_text(given.get("id"))) or None,
        name=name if len(name) <= _NAME_LENGTH else "[a name that is too long]",
        arguments=arguments,
        problem=problem,
        extra=clean({key: value for key, value in given.items() if value and key not in known}),
    )


def _on_the_wire(call: Call) -> JsonObject:
    function = {"name": call.name, "arguments": dump(call.arguments)}
    return call.extra | {"id": call.id, "type": "function", "function": function}
