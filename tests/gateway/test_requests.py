"""What a request may ask for, and what reaches the model's server."""

import io
import json

import pytest

from agentrun_runner.gateway import server
from lab import HANG, Raw, call, say
from own_agent import READ, TASK, offered

REFUSED = [
    ({"model": "another"}, 404, "extraModels"),
    ({"model": ["scripted"]}, 404, "extraModels"),
    ({"n": 3}, 400, "one choice"),
    ({"best_of": 2}, 400, "one choice"),
    ({"n_predict": 10**6}, 400, "n_predict"),
    ({"extra_body": {"max_tokens": 10**6}}, 400, "extra_body"),
    ({"Max_Tokens": 10**6}, 400, "Max_Tokens"),
    ({"MODEL": "another"}, 400, "MODEL"),
    ({"functions": [{"name": "wipe"}]}, 400, "as tools"),
    ({"max_tokens": -1}, 400, "above 0"),
    ({"max_tokens": "9"}, 400, "above 0"),
    ({"messages": []}, 400, "messages"),
    ({"messages": ["hello"]}, 400, "messages"),
    ({"tools": {"a": 1}}, 400, "tools"),
    ({"tools": offered("lookup", parameters={"type": "nonsense"})}, 400, "parameters of lookup"),
    ({"tools": offered("wipe"), "tool_choice": "required"}, 400, "wipe, which is not in spec.tools"),
    ({"tools": offered("lookup", "wipe"), "tool_choice": {"function": {"name": "wipe"}}}, 400, "not in spec.tools"),
    ({"metadata": json.loads("[" * 300 + "]" * 300)}, 400, "nested"),
]


async def test_a_request_that_could_escape_is_refused_and_the_run_goes_on(lab, start):
    lab.model(say("Fine."))
    agent = await start(tools=[READ])
    for members, status, words in REFUSED:
        answer = await agent.chat(**members)
        assert (answer.status, words in answer.text) == (status, True), (members, answer.text)
    for body in (b"", b"{", b"[]", b"\xff", b"[" * 100_000):
        assert (await agent.request("POST", "/chat/completions", body)).error == (400, "invalid_request")
    assert not lab.requests
    assert (await agent.chat(n=1, max_tokens=None)).message["content"] == "Fine."
    (await agent.exit()).ended("Finished", modelRequests=1)


async def test_the_cap_is_the_lower_of_the_requests_and_the_runs(lab, start):
    lab.model(say("Fine."))
    agent = await start(model={"maxOutputTokens": 100, "parameters": {"temperature": 0}})
    for members in ({}, {"max_tokens": 10**9}, {"max_completion_tokens": 10**9}, {"max_completion_tokens": 50}):
        await agent.chat(temperature=2, seed=7, **members)
    assert [request.pop("max_tokens") for request in lab.requests] == [100, 100, 100, 50]
    assert lab.requests == [{"model": "scripted", "temperature": 0, "seed": 7, "messages": [TASK]}] * 4


async def test_text_cut_at_the_agents_own_cap_is_its_to_have(lab, start):
    lab.model(say("Once upon", tokens=500))
    agent = await start(model={"maxOutputTokens": 100}, limits={"maxCorrections": 0})
    assert (await agent.chat(max_tokens=5)).json["choices"][0]["finish_reason"] == "length"
    assert (await agent.chat()).error == (403, "OutputTruncated")
    (await agent.playing).ended("OutputTruncated")


async def test_tools_that_are_not_listed_are_dropped(lab, start):
    lab.model(say("Fine."))
    agent = await start(tools=[READ])
    await agent.chat(tools=[*offered("wipe", "lookup"), {"type": "web_search"}, 7], tool_choice="auto")
    await agent.chat(tools=offered("wipe"), tool_choice="auto", parallel_tool_calls=True)
    assert lab.requests[0]["tools"] == offered("lookup")
    assert lab.requests[1].keys() == {"model", "max_tokens", "messages"}


async def test_only_the_gateways_own_endpoints_are_served(lab, start):
    agent = await start(agent={"extraModels": [{"name": "org/small", "baseURL": f"{lab.url}/v1"}]})
    assert [one["id"] for one in (await agent.request("GET", "/models")).json["data"]] == ["scripted", "org/small"]
    assert (await agent.request("GET", "/models/org/small")).json["id"] == "org/small"
    for method, path in (("POST", "/completions"), ("GET", "/chat/completions"), ("DELETE", "/models/scripted")):
        assert (await agent.request(method, path, {})).error == (404, "unknown_url")
    assert "use Chat Completions" in (await agent.request("POST", "/responses", {"input": "Hello"})).text
    assert (await agent.chat(headers={"Authorization": "Bearer guess"})).error == (401, "invalid_api_key")
    assert (lab.requests, lab.receptions) == ([], [])


@pytest.mark.parametrize("chunked", [False, True])
async def test_a_body_past_the_limit_is_refused(lab, start, chunked):
    async def chunks():
        for _ in range(17):
            yield b" " * 2**20

    lab.model(say("Fine."))
    agent = await start()
    body = chunks() if chunked else io.BytesIO(b" " * (server.MAX_BODY_BYTES + 1))
    answer = await agent.request("POST", "/chat/completions", body)
    assert (answer.error, "16 MiB" in answer.text) == ((413, "request_too_large"), True)
    assert (await agent.chat()).status == 200


async def test_too_many_open_requests_are_told_to_come_back(lab, start, monkeypatch, in_background):
    monkeypatch.setattr(server, "MAX_OPEN_REQUESTS", 1)
    lab.model(HANG)
    agent = await start()
    in_background(agent.chat())
    await lab.until(lambda: lab.requests)
    answer = await agent.chat(seed=1)
    assert (answer.error, answer.headers["Retry-After"]) == ((429, "too_many_requests"), "1")


async def test_a_streamed_reply_has_its_text_its_calls_and_its_usage(lab, start):
    lab.model(call("lookup", key="é") | {"content": "Looking.", "reasoning_content": "Hm."})
    agent = await start(tools=[READ])
    answer = await agent.chat(tools=offered("lookup"), stream=True, stream_options={"include_usage": True})
    *events, done = [event.removeprefix("data: ") for event in answer.text.split("\n\n") if event]
    text, made, finish, usage = map(json.loads, events)
    assert (answer.headers["Content-Type"], done) == ("text/event-stream; charset=utf-8", "[DONE]")
    assert text["choices"][0]["delta"] == {"role": "assistant", "content": "Looking.", "reasoning_content": "Hm."}
    assert json.loads(made["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"]) == {"key": "é"}
    assert finish["choices"][0]["finish_reason"] == "tool_calls"
    assert usage["usage"]["total_tokens"] == lab.billed.total()


async def test_the_gateway_retries_the_model_and_tells_the_agent_not_to(lab, start):
    lab.model(Raw(503, headers={"Retry-After": "0.01"}), say("Fine."), Raw(400, {"error": {"message": "No."}}))
    agent = await start()
    assert (await agent.chat()).message["content"] == "Fine."
    answer = await agent.chat()
    assert (answer.error, answer.headers["X-Should-Retry"]) == ((403, "ModelError"), "false")
    (await agent.playing).ended("ModelError", modelRequests=3)
