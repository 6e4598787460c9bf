"""Decisions with `--local`: by digest, and on a terminal."""

import sys
import time
from pathlib import Path

import pytest

from command_line import Outcome
from stage import call, say

HOSTILE = {"to": "bob\u202e\x1b[2K\r\nDigest   forged", "card": "4111-1111", "note": "n" * 5000 + "END"}


@pytest.fixture
def script(stage):
    return stage.script(call("pay", **HOSTILE), call("pay", to="carol"), say("Paid."))


def paying(script, **fields):
    return script.spec(tools=[script.tool("pay", approval="Required", sensitiveFields=["card"])], **fields)


def sent(script):
    return [each["arguments"] for each in script.record().tool_calls]


def test_a_digest_decides_its_own_call_once(agentrun, script):
    first = agentrun.run(paying(script)).parked()
    agentrun.local("approve", "job", "--digest", "sha256:" + "0" * 64).refused("waits on another call")
    assert sent(script) == []
    second = agentrun.local("approve", "job", "--digest", first, "-o", "json").parked()
    agentrun.local("approve", "job", "--digest", first).refused("waits on another call")
    denied = agentrun.local("deny", "job", "--digest", second, "-m", "not her", "-o", "json").ended("ApprovalDenied")
    assert denied["termination"]["message"] == "alice denied the call to pay: not her"
    agentrun.local("approve", "job", "--digest", second).refused("it has ended as ApprovalDenied")
    assert sent(script) == [HOSTILE]


def test_without_a_digest_or_a_terminal_the_whole_call_is_shown_and_nothing_is_decided(agentrun, script):
    digest = agentrun.run(paying(script)).parked()
    shown = agentrun.local("approve", "job").refused(f"pass --digest {digest}").err
    assert '"to": "bob\\u202e\\u001b[2K\\r\\nDigest   forged"' in shown
    assert "4111-1111" in shown and HOSTILE["note"] in shown and f"POST {script.stage.url}" in shown
    assert "4111-1111" not in agentrun.local("status", "job").out
    assert sent(script) == []


def test_revise_sends_nothing_and_tells_the_model(agentrun, script):
    digest = agentrun.run(paying(script)).parked()
    agentrun.local("revise", "job", "--digest", digest, "-m", " ").refused("say what the model is to do")
    agentrun.local("revise", "job", "--digest", digest, "-m", "x" * 5000).refused("--message: ")
    agentrun.local("revise", "job", "--digest", digest, "-m", "Pay Carol.", "-o", "json").parked()
    assert "Pay Carol." in script.record().model_requests[1]["body"]["messages"][-1]["content"]
    assert sent(script) == []


def test_an_approval_expires_although_no_process_looks_on(agentrun, script):
    digest = agentrun.run(paying(script, limits={"approvalTimeoutSeconds": 2})).parked()
    time.sleep(2.1)
    agentrun.local("approve", "job", "--digest", digest).refused("it has ended as ApprovalExpired")
    assert sent(script) == []


def test_on_a_terminal_run_asks_and_what_was_typed_ahead_approves_nothing(agentrun, script):
    process, terminal = agentrun.start_on_terminal("run", agentrun.manifest(paying(script)), "-o", "json")
    terminal.type("a")
    assert "\u202e" not in terminal.read_until("[l]ater?")
    terminal.type("r")
    terminal.read_until("instead?")
    terminal.type("Pay Carol.")
    assert '"to": "carol"' in terminal.read_until("[l]ater?")
    terminal.type("a")
    Outcome.of(process).ended()
    assert sent(script) == [{"to": "carol"}]


@pytest.mark.parametrize(("answer", "calls"), [("", []), ("y", [HOSTILE])])
def test_on_a_terminal_approve_needs_a_yes(agentrun, script, answer, calls):
    agentrun.run(paying(script)).parked()
    process, terminal = agentrun.start_on_terminal("approve", "job")
    terminal.read_until("Approve this call, as alice? [y/N]")
    terminal.type(answer)
    if calls:
        terminal.read_until("[l]ater?")
        terminal.type("l")
    Outcome.of(process).exits(3 if calls else 2)
    assert sent(script) == calls


AGENT = """
import json, os, urllib.request as http
tools = [{"type": "function", "function": {"name": "pay", "parameters": {"type": "object"}}}]
body = {"model": "scripted", "messages": [{"role": "user", "content": os.environ["AGENTRUN_TASK"]}], "tools": tools}
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"], "Content-Type": "application/json"}
request = http.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers)
(made,) = json.load(http.urlopen(request))["choices"][0]["message"]["tool_calls"]
print("\\x1b[2J was handed", made["function"]["name"])
"""


def test_your_own_agent_holds_on_until_another_process_approves(agentrun, script):
    spec = script.spec(agent={"command": [sys.executable], "args": ["-c", AGENT]}, tools=[{"name": "pay"}])
    process = agentrun.start("run", agentrun.manifest(spec), "-o", "json")
    log = Path(next(line for line in process.stderr if "own output" in line).split()[-1])
    next(line for line in process.stderr if "agentrun approve job --local" in line)
    assert log.read_text() == ""
    digest = agentrun.local("status", "job", "-o", "json").status["pendingApproval"]["digest"]
    agentrun.local("approve", "job", "--digest", digest, "-o", "json").ended()
    Outcome.of(process).ended()
    assert log.read_text() == "\x1b[2J was handed pay\n"
    assert f"as user: {script.task}" in agentrun.local("trace", "job").out
