"""The least that the job can cost on aiohttp and pydantic: no guards, no journal, no TLS."""

import asyncio
import json
import sys

import aiohttp
import jsonschema_rs
from pydantic import BaseModel, JsonValue

URL = sys.argv[1]
PARAMETERS = {"type": "object", "required": ["key"], "properties": {"key": {"type": "string"}}}


class Function(BaseModel):
    name: str
    arguments: str


class Call(BaseModel):
    id: str
    type: str
    function: Function


class Message(BaseModel):
    role: str
    content: str | None = None
    tool_calls: list[Call] = []


async def main() -> None:
    validator = jsonschema_rs.validator_for(PARAMETERS)
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": PARAMETERS}}]
    messages: list[JsonValue] = [{"role": "user", "content": "Look up each key."}]
    async with aiohttp.ClientSession() as http:
        while True:
            request = {"model": "scripted", "messages": messages, "tools": tools}
            async with http.post(f"{URL}/v1/chat/completions", json=request) as answer:
                message = Message.model_validate((await answer.json())["choices"][0]["message"])
            if not message.tool_calls:
                return
            messages.append(message.model_dump())
            for call in message.tool_calls:
                validator.validate(arguments := json.loads(call.function.arguments))
                async with http.post(f"{URL}/lookup", json=arguments) as answer:
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": await answer.text()})


asyncio.run(main())
