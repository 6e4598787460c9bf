"""A user's own agent, in its own container beside the gateway."""

import json
import os
import shutil

import pytest

from benchmarks.environments import NO_TELEMETRY, python_of
from cluster import ROOT, command, eventually, runner_image
from devcluster import images
from devcluster.host import fingerprint
from devcluster.nodes import running_container, signal_container
from stage import call, say

EXAMPLE = ROOT / "examples" / "own-agent"
LOOKUP = {"name": "lookup", "effect": "ReadOnly"}
UNGUARDED = """
import json, os, time, urllib.request as http
def ask(messages):
    tools = [{"type": "function", "function": {"name": "lookup", "parameters": {}}}]
    body = json.dumps({"messages": messages, "tools": tools}).encode()
    key = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    reply = http.urlopen(http.Request(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body, key))
    return json.load(reply)["choices"][0]["message"]
def work():
    messages = [{"role": "user", "content": os.environ["AGENTRUN_TASK"]}]
    while (message := ask(messages)).get("tool_calls"):
        messages += [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "ok"}]
"""
SELF_REPORT = """
work()
report = {"env": dict(os.environ), "secrets": os.path.exists("/var/run/secrets")}
report["task"] = open(os.environ["AGENTRUN_TASK_FILE"]).read()
json.dump(report, open(os.environ["AGENTRUN_RESULT_FILE"], "w"))
"""
STUBBORN = """
try:
    work()
except OSError:
    time.sleep(3600)
"""


def agent(code, **fields):
    return {"image": runner_image(), "command": ["python", "-c", UNGUARDED + code], **fields}


def agent_state(pod):
    return pod["status"]["containerStatuses"][0]["state"]


def kill_runner(run):
    signal_container(running_container(run.pods()[0]), "SIGKILL")


@pytest.fixture
def tenant(new_namespace):
    namespace = new_namespace({"pod-security.kubernetes.io/enforce": "restricted"})
    namespace.queue(allow={"images": ["localhost/*"]}, quotas=[{"resource": "memory", "nominalQuota": "4Gi"}])
    return namespace


def test_each_fate_of_the_agents_container_has_its_reason(tenant, stage):
    good, looping = stage.script(call("lookup"), say("Found.")), stage.script(call("lookup"))
    tenant.secret("agent-model", key="the-real-key")
    task = f"{good.task} $(OPENAI_API_KEY) $$ é"
    model = good.model | {"apiKeySecretRef": {"name": "agent-model", "key": "key"}}
    specs = {
        "Finished": good.spec(task=task, model=model, tools=[LOOKUP], agent=agent(SELF_REPORT)),
        "RepeatGuard": looping.spec(tools=[LOOKUP], agent=agent(STUBBORN)),
        "AgentFailed": good.spec(agent=agent("raise SystemExit(3)")),
        "OOMKilled": good.spec(agent=agent("b'x' * 2**30", resources={"limits": {"memory": "64Mi"}})),
        "WallBudget": good.spec(agent=agent("time.sleep(3600)"), limits={"wallBudgetSeconds": 8}),
        "StartFailed": good.spec(agent=agent("", command=["no-such-program"])),
        "Rejected": good.spec(agent=agent("", resources={"requests": {"memory": "4Gi"}})),  # with the runner's
    }
    runs = {reason: tenant.submit(spec, name=reason.lower()) for reason, spec in specs.items()}
    statuses = {reason: run.ends(reason) for reason, run in runs.items()}

    report = json.loads(statuses["Finished"]["answer"])
    assert (report["env"]["AGENTRUN_TASK"], report["task"], report["secrets"]) == (task, task, False)
    assert "redacted" not in statuses["Finished"]["answer"], "the agent had a secret"
    assert {request["authorization"] for request in good.record().model_requests} == {"Bearer the-real-key"}
    assert statuses["RepeatGuard"]["usage"]["toolCalls"] == 2
    assert "spec.agent.resources" in statuses["OOMKilled"]["termination"]["message"]
    eventually(lambda: all("terminated" in agent_state(pod) for pod in tenant.pods()), "every agent to be stopped")


def test_a_lost_pod_ends_the_run_unless_the_agent_is_restartable(tenant, stage):
    scripts = [stage.script(say("Done.", gated=True)) for _ in range(3)]
    once, again, killed = (
        tenant.submit(script.spec(agent=agent("work()", restartable=restartable)))
        for script, restartable in zip(scripts, (False, True, False), strict=True)
    )
    for script in scripts:
        script.wait_for(model_requests=1)
    kill_runner(killed)
    for run in (once, again):
        tenant.kubectl("delete", "pod", run.pods()[0]["metadata"]["name"], "--grace-period=1", "--wait=false")
    scripts[1].wait_for(model_requests=2)
    scripts[1].open_gate()

    assert "restartable" in once.ends("PodLost")["termination"]["message"]
    assert (again.ends("Finished")["restarts"], again.status()["answer"]) == (1, "Done.")
    killed.ends("RunnerCrashed")
    assert [len(script.record().model_requests) for script in scripts] == [1, 2, 1]


def test_the_kubelet_alone_stops_an_agent_whose_gateway_has_gone(tenant, stage, operator):
    script = stage.script(say("Done.", gated=True))
    run = tenant.submit(script.spec(agent=agent(STUBBORN)))
    script.wait_for(model_requests=1)
    with operator.stopped():
        kill_runner(run)
        eventually(lambda: "terminated" in agent_state(run.pods()[0]), "the agent to be stopped")
    run.ends("RunnerCrashed")


def example_image(folder):
    """The example's Dockerfile installs from the index, which the cluster cannot reach: this copies the same in."""
    packages = next(python_of("frameworks").parents[1].glob("lib/*/site-packages"))
    inputs = [EXAMPLE / "rooms.py", EXAMPLE / "with_openai_agents.py", ROOT / "benchmarks/requirements/frameworks.txt"]
    image = images.Image("localhost/room-agent", fingerprint(*inputs))
    others = shutil.ignore_patterns("lang*", "smolagents*", "pydantic_ai*", "PIL", "pillow*", "hf_*", "huggingface*")
    shutil.copytree(packages, folder / "app", ignore=lambda at, names: others(at, names) if at == str(packages) else ())
    for file in inputs[:2]:
        shutil.copy(file, folder / "app")
    entry = json.dumps(["python", "/app/with_openai_agents.py"])
    (folder / "Dockerfile").write_text(f"FROM {runner_image()}\nCOPY app /app\nENTRYPOINT {entry}\n")
    command(os.environ["DEVCLUSTER_CONTAINERS"], "build", "--tag", image, folder)
    images.load(image)
    return str(image)


def test_a_frameworks_agent_streams_and_holds_its_pod_for_an_approval(tenant, stage, tmp_path):
    booking = {"room": "focus-a", "time": "10:00", "phone": "555-0100"}
    script = stage.script(call("book_room", **booking), say("Booked."))
    rooms = script.tool("bookings")["http"]["url"].removesuffix("/bookings")
    env = [
        {"name": name, "value": one} for name, one in (NO_TELEMETRY | {"MODEL": "scripted", "ROOMS_URL": rooms}).items()
    ]
    run = tenant.submit(
        script.spec(tools=[{"name": "book_room"}], agent={"image": example_image(tmp_path), "env": env})
    )

    digest = run.reaches("AwaitingApproval")["pendingApproval"]["digest"]
    assert (script.record().tool_calls, "running" in agent_state(run.pods()[0])) == ([], True)
    command("agentrun", "approve", run.name, "--namespace", tenant.name, "--digest", digest)

    status = run.ends("Finished")
    assert (status["answer"], status["usage"]["steps"], status["restarts"]) == ("Booked.", 2, 0)
    assert [each["arguments"] for each in script.record().tool_calls] == [booking]
