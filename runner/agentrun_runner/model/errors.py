"""What a server's error means, whatever its shape and whichever status it came with."""

import math
import re
from collections.abc import Mapping
from typing import Any, Final

from agentrun_runner.model.answers import Failure, Trouble
from agentrun_runner.model.values import as_object, clean, clean_text, dump

_MESSAGE_LENGTH: Final = 1000

# Patterns are compiled on first use: most runs meet no error.
_OVERFLOW: Final = "|".join(
    (
        r"context_length_exceeded|exceed_context_size|ContextWindowExceeded|model_max_prompt_tokens_exceeded",
        r"maximum (context|prompt|model) length|max_model_len",  # OpenAI, vLLM, Mistral, OpenRouter, xAI
        r"(exceed|longer than|greater than|too (long|large) for)[^.]{0,60}context[ _](length|size|window|limit)",
        r"context (length|size|window)( has been| is| was)? exceeded",  # llama.cpp, as a 500
        r"(prompt|input) (is )?too long",  # Anthropic, Bedrock, Ollama
        r"input (token count|length)[^.]{0,40}exceeds the maximum",  # Gemini, SGLang
        r"input tokens exceed the configured limit|maximum context limit",  # OpenAI, Azure
        r"reduce the length of the messages",  # Groq, Cerebras
        r"`inputs` (tokens \+ `max_new_tokens` must be|must have less than)",  # TGI, Together
        r"exceeded model token limit",  # Moonshot
    )
)
_UNSUPPORTED: Final = r"unsupported[ _]parameter|not supported|unrecognized|unknown (field|parameter)|not permitted"
_CALLERS_FAULT: Final = r"invalid_|bad_?request|authentication|permission|not_?found|unauthori[sz]ed"


def error_in(document: Any) -> Any:
    """The error that an answer holds in place of a reply, or beside a part of one."""
    if isinstance(document, list) and document:  # Gemini wraps its error in a list
        document = document[0]
    fields = as_object(document)
    return fields.get("error") or (fields if "error" in (fields.get("object"), fields.get("type")) else None)


def classify(status: int, document: Any, text: str, retry_after: float | None = None) -> Failure:
    """`document` is the body as JSON, if it is JSON. Inside a success, the error's own code counts as the status."""
    error = error_in(document) or document
    said = dump(clean(document)) if document is not None else text
    accepted = 200 <= status < 300
    code = (_code(error) or (400 if _mentions(_CALLERS_FAULT, said) else 500)) if accepted else status
    if code != 429 and _mentions(_OVERFLOW, said):
        trouble = Trouble.OVERFLOW
    elif code in (502, 503, 504):
        trouble = Trouble.DOWN
    else:
        trouble = Trouble.BUSY if code == 429 or code >= 500 else Trouble.FATAL
    message = shorten(_words(error) or said) or "no message"
    return Failure(trouble, message, status, retry_after, spent=accepted and code >= 500)


def rejects_max_tokens(failure: Failure) -> bool:
    """Whether the server refuses the parameter itself, and not its value."""
    if failure.trouble is not Trouble.FATAL or failure.status not in (200, 400, 422):
        return False
    pattern = rf"{_UNSUPPORTED}|use\W+max_completion_tokens"
    return "max_tokens" in failure.message and _mentions(pattern, failure.message)


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    """The seconds for which the server asks to be left alone."""
    from email.utils import mktime_tz, parsedate_tz

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        text = headers.get(name, "")
        try:
            date = parsedate_tz(text)
            seconds = mktime_tz(date) - now if date else float(text) * unit
        except (ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    return None


def shorten(text: str) -> str:
    """One line, cut between words, so that a secret in it is either whole, and can be found, or gone."""
    text = text.strip()
    if len(text) > _MESSAGE_LENGTH:
        text = re.sub(r"\S*\Z", "", text[:_MESSAGE_LENGTH]) + "[cut]"
    return clean_text(" ".join(text.split()))


def _mentions(pattern: str, text: str) -> bool:
    return re.search(pattern, text[:16384], re.IGNORECASE) is not None


def _code(error: Any) -> int | None:
    fields = as_object(error)
    for name in ("code", "status", "status_code"):
        if re.fullmatch(r"[45][0-9][0-9]", code := str(clean(fields.get(name), 0))):
            return int(code)
    return 429 if _mentions(r"rate_?limit", dump(clean(fields))) else None


def _words(error: Any) -> str | None:
    fields = as_object(error)
    words = next((one for one in (error, fields.get("message"), fields.get("detail")) if isinstance(one, str)), None)
    # OpenRouter's message is only "Provider returned error".
    raw = as_object(fields.get("metadata")).get("raw")
    return f"{words}: {raw}" if words and isinstance(raw, str) else words
