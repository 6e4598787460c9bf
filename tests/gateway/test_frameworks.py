"""The example agents, on their real frameworks and clients."""

from pathlib import Path

import pytest
import yaml

from benchmarks.environments import NO_TELEMETRY, python_of
from lab import call, say

EXAMPLES = Path(__file__).parents[2] / "examples" / "own-agent"
FRAMEWORKS = ["langchain", "openai_agents", "pydantic_ai"]
SLOT = {"room": "focus-a", "time": "10:00"}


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
