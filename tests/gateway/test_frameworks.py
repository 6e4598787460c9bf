"""The example agents, on their real frameworks and clients."""

import asyncio
from pathlib import Path

import pytest
import yaml

from agentrun_api.events import Decision
from benchmarks.environments import NO_TELEMETRY, python_of
from lab import call, say
from own_agent import GUARDED, asked

EXAMPLES = Path(__file__).parents[2] / "examples" / "own-agent"
FRAMEWORKS = ["langchain", "openai_agents", "pydantic_ai"]
SLOT = {"room": "focus-a", "time": "10:00"}
IMPATIENT = """
import openai
def sent(request):
    print("try", request.headers["X-Stainless-Retry-Count"], flush=True)
client = openai.OpenAI(max_retries=50, http_client=openai.DefaultHttpxClient(event_hooks={"request": [sent]}))
request = {"model": "scripted", "tools": [{"type": "function", "function": {"name": "pay"}}]}
reply = client.chat.completions.create(messages=[{"role": "user", "content": "Pay."}], timeout=1, **request)
print("handed", len(reply.choices[0].message.tool_calls))
try:
    client.chat.completions.create(messages=[{"role": "user", "content": "Again."}], **request)
except openai.PermissionDeniedError as error:
    print("stopped", error.code, flush=True)
"""


@pytest.fixture
def play(lab, tmp_path):
    async def played(framework):
        """The outcome, and what the agent printed."""
        lab.answers |= {"rooms": {"free": True}, "bookings": {"booking": "B-1"}}
        variables = NO_TELEMETRY | {"MODEL": "scripted", "ROOMS_URL": lab.url, "PYTHONDONTWRITEBYTECODE": "1"}
        tools = yaml.safe_load((EXAMPLES / "local.yaml").read_text())["spec"]["tools"]
        await lab.submit(tools=tools, agent={"env": [{"name": name, "value": one} for name, one in variables.items()]})
        command = [str(python_of("frameworks")), str(EXAMPLES / f"with_{framework}.py")]
        with (tmp_path / "log").open("wb") as log:
            outcome = await lab.play(agent_command=command, agent_output=log)
        return outcome, (tmp_path / "log").read_text()

    return played


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_it_finishes_a_good_task(lab, play, framework):
    ending, answer, printed = say("Booked."), "Booked.", "Booked."
    if framework == "pydantic_ai":
        ending = call("final_result", room="focus-a", reference="B-1")
        answer, printed = '{"room":"focus-a","reference":"B-1"}', "Booking(room='focus-a', reference='B-1')"
    lab.model(call("check_slot", **SLOT), call("book_room", room=7), call("book_room", phone="555", **SLOT), ending)
    outcome, log = await play(framework)
    assert printed in log
    assert outcome.ended("Finished", steps=4, toolCalls=2, estimated=False).status["answer"] == answer
    assert lab.received() == {"rooms": 1, "bookings": 1}
    results = [event.content["result"] for event in outcome.events if event.fact.type == "Returned"]
    assert results == ['{"free": true}', '{"booking": "B-1"}']


@pytest.mark.parametrize("framework", FRAMEWORKS)
async def test_a_loop_trap_is_stopped_after_two_executions(lab, play, framework):
    lab.model(call("check_slot", **SLOT))
    outcome, _ = await play(framework)
    outcome.ended("RepeatGuard", toolCalls=2, modelRequests=5)
    assert lab.received() == {"rooms": 2}


async def test_the_official_client_rejoins_a_held_approval_and_does_not_retry_a_stop(lab, tmp_path, monkeypatch):
    monkeypatch.setattr("agentrun_runner.gateway.attempt.PARTING_SECONDS", 60)
    lab.model(call("pay"))
    await lab.submit(tools=[GUARDED], agent={}, limits={"maxSteps": 1})
    with (log := tmp_path / "log").open("wb") as output:
        command = [str(python_of("frameworks")), "-c", IMPATIENT]
        playing = asyncio.create_task(lab.play(agent_command=command, agent_output=output))
        await asked(lab)
        await lab.until(lambda: "try 1" in log.read_text())
        await lab.decide(Decision.APPROVE)
        (await playing).ended("MaxSteps", modelRequests=1, toolCalls=1)
    assert log.read_text().splitlines()[-3:] == ["handed 1", "try 0", "stopped MaxSteps"]
