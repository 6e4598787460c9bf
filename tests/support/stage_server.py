"""A model and tool server that tests program, and that records what it receives. stage.py is its client.

It runs as a pod in the runner's image, so it may import only the standard library and aiohttp.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from contextlib import contextmanager

from aiohttp import web

routes = web.RouteTableDef()
scripts = {}


class Script:
    def __init__(self, replies, by_arrival):
        self.replies, self.by_arrival = replies, by_arrival
        self.tools = {}
        self.model_requests, self.tool_calls = [], []
        self.in_flight, self.peak = Counter(), Counter()
        self.gate = asyncio.Event()

    @contextmanager
    def serving(self, kind):
        self.in_flight[kind] += 1
        self.peak[kind] = max(self.peak[kind], self.in_flight[kind])
        try:
            yield
        finally:
            self.in_flight[kind] -= 1

    async def hold(self, kind, behaviour):
        with self.serving(kind):
            if behaviour.get("gated"):
                await self.gate.wait()
            await asyncio.sleep(behaviour.get("delay", 0))


@routes.put("/scripts/{id}")
async def put_script(request):
    scripts[request.match_info["id"]] = Script(**await request.json())
    return web.json_response({})


@routes.put("/scripts/{id}/tools/{name}")
async def put_tool(request):
    scripts[request.match_info["id"]].tools[request.match_info["name"]] = await request.json()
    return web.json_response({})


@routes.put("/scripts/{id}/gate")
async def put_gate(request):
    gate = scripts[request.match_info["id"]].gate
    gate.set() if await request.json() else gate.clear()
    return web.json_response({})


@routes.get("/scripts/{id}")
async def get_record(request):
    script = scripts[request.match_info["id"]]
    return web.json_response(
        {
            "model_requests": script.model_requests,
            "tool_calls": script.tool_calls,
            "billed_tokens": sum(each["tokens"] for each in script.model_requests),
            "peak_model_requests": script.peak["model"],
            "peak_tool_calls": script.peak["tool"],
            "held": script.in_flight.total(),
        }
    )


@routes.post("/v1/chat/completions")
async def complete(request):
    text = await request.text()
    body = json.loads(text)
    script = scripts[re.search(r"script-[0-9a-f]+", text)[0]]
    step = sum(message["role"] == "assistant" for message in body["messages"])
    if script.by_arrival:
        step = len(script.model_requests)
    reply = script.replies[min(step, len(script.replies) - 1)]
    failed = reply.get("status", 200) != 200

    cap = body.get("max_tokens") or body.get("max_completion_tokens") or sys.maxsize
    usage = {"prompt_tokens": len(text) // 4, "completion_tokens": min(reply.get("output_tokens", 10), cap)}
    usage["total_tokens"] = sum(usage.values())
    tokens = 0 if failed else usage["total_tokens"]
    authorization = request.headers.get("Authorization")
    script.model_requests.append({"body": body, "authorization": authorization, "tokens": tokens, "time": time.time()})
    await script.hold("model", reply)
    if failed:
        return web.json_response({"error": {"message": "scripted failure"}}, status=reply["status"])

    message = message_of(reply, step)
    choice = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
    envelope = {"id": f"reply-{step}", "created": 0, "model": body["model"], "usage": usage}
    if not body.get("stream"):
        return web.json_response(envelope | {"object": "chat.completion", "choices": [choice | {"message": message}]})
    chunk = envelope | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")


def message_of(reply, step):
    message = {"role": "assistant", "content": reply.get("text")}
    for index, (name, arguments) in enumerate(reply.get("calls", [])):
        function = {"name": name, "arguments": json.dumps(arguments).replace('"$step"', str(step))}
        call = {"index": index, "id": f"call-{step}-{index}", "type": "function", "function": function}
        message.setdefault("tool_calls", []).append(call)
    return message


@routes.route("*", "/tools/{id}/{name}")
async def call_tool(request):
    script, name = scripts[request.match_info["id"]], request.match_info["name"]
    behaviour = script.tools[name]
    script.tool_calls.append(
        {
            "name": name,
            "arguments": await request.json() if request.can_read_body else dict(request.query),
            "idempotency_key": request.headers.get("Idempotency-Key"),
            "headers": dict(request.headers),
            "sender": request.remote,
            "time": time.time(),
        }
    )
    await script.hold("tool", behaviour)
    return web.json_response(behaviour["result"], status=behaviour["status"])


if __name__ == "__main__":
    app = web.Application(client_max_size=2**26)
    app.add_routes(routes)
    # A client that has gone no longer counts toward the peak.
    web.run_app(app, port=8080, handler_cancellation=True, shutdown_timeout=0)
