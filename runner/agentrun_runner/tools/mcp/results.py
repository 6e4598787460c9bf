"""What an MCP server's answer, or the lack of one, means to the loop."""

from typing import Final

import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError

from agentrun_runner.model.values import dump
from agentrun_runner.tools.base import Result, clip
from agentrun_runner.tools.link import describe
from agentrun_runner.tools.mcp.remote import Exchange

_MADE_BY_THE_SDK: Final = (types.CONNECTION_CLOSED, types.PARSE_ERROR, types.INVALID_REQUEST, types.REQUEST_TIMEOUT)
"""The codes under which the SDK reports an answer that was lost or unreadable."""


def result_of(answer: object, max_result_bytes: int) -> Result:
    if not isinstance(answer, types.CallToolResult):
        return Result("the server asks for input from a person, which a run cannot give", ok=False)
    texts = [text for block in answer.content if (text := _text(block))]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in answer.content)
    if answer.structured_content is not None and not has_text:
        texts.insert(0, dump(answer.structured_content))
    return Result(clip("\n".join(texts) or "[no content]", max_result_bytes), ok=not answer.is_error)


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[resource {block.name}: {block.uri}]"
    part = block.resource if isinstance(block, types.EmbeddedResource) else block
    return part.text if isinstance(part, types.TextResourceContents) else f"[{part.mime_type or 'binary'} not shown]"


def failure_of(error: BaseException, exchange: Exchange, max_result_bytes: int) -> Result:
    if exchange.status and exchange.status >= 300:
        in_doubt = exchange.status in (303, 502, 504)
    else:
        in_doubt = exchange.sent and (not isinstance(error, MCPError) or error.code in _MADE_BY_THE_SDK)
    return Result(clip(explain(error, exchange), max_result_bytes), ok=False, in_doubt=in_doubt)


def explain(error: BaseException, exchange: Exchange) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if exchange.trouble:
        return exchange.trouble
    if isinstance(error, ConnectionClosedError):
        return "the connection to the server closed before it answered"
    if isinstance(error, ValueError) or (isinstance(error, MCPError) and error.code == types.PARSE_ERROR):
        said = "the server's answer is no valid MCP, or is too large"  # the SDK's words quote a part of it
    else:
        said = error.message if isinstance(error, MCPError) else describe(error)
    return f"HTTP {exchange.status}: {said}" if exchange.status and exchange.status >= 300 else said
