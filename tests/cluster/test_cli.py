"""The command line against a cluster: a batch from start to report, and a run through the loss of its pods."""

import csv
import io
import signal
import time

from cluster import api, eventually, resource
from command_line import CommandLine, Outcome, manifest
from stage import call, say

PRICED = {"pricing": {"inputPerMillionTokens": "1", "outputPerMillionTokens": "1"}}


def test_a_batch_is_run_collected_replayed_and_accounted_for_even_once_deleted(namespace, stage, tmp_path):
    agentrun = CommandLine("-n", namespace.name)
    queue = namespace.queue(quotas=[{"resource": "runs", "nominalQuota": 2}])
    scripts = {
        "short": stage.script(say("Done.", gated=True)),
        "long": stage.script(*[call("look", page="$step")] * 3, say("é" * 9000)),
        "loop": stage.script(call("look")),
    }
    specs = {name: one.spec(tools=[one.tool("look")], model=one.model | PRICED) for name, one in scripts.items()}
    specs["loop"]["ttlSecondsAfterFinished"] = 0
    path = manifest(tmp_path / "batch.yaml", *(resource("AgentRun", *run, {"batch": "7"}) for run in specs.items()))
    agentrun("run", path, "--detach").exits(0)
    collecting = agentrun.start("results", "-l", "batch=7", "--wait")

    scripts["short"].wait_for(model_requests=1)
    namespace.run("long").ends()
    eventually(lambda: not namespace.run("loop").get(), "the TTL")

    def in_use():
        return [line.split() for line in CommandLine()("queues").exits(0).out.splitlines() if line.startswith(queue)]

    eventually(lambda: in_use()[0][2:4] == ["1", "0"], lambda: f"one admitted run: {in_use()}")
    assert collecting.poll() is None
    scripts["short"].open_gate()
    assert [(row["name"], row["reason"], row["answer"]) for row in Outcome.of(collecting).exits(1).lines()] == [
        ("long", "Finished", "é" * 9000),
        ("loop", "RepeatGuard", None),
        ("short", "Finished", "Done."),
    ]

    listed = agentrun("list", "--reason", "Finished", "-l", "batch=7", "--since", "1h").out.splitlines()[1:]
    assert sorted(line.split()[0] for line in listed) == ["long", "short"]
    agentrun("run", path).refused("already exists; delete it, pass --name")
    agentrun("status", "loop").refused("there is no run named loop")
    assert "RepeatGuard (Loop)" in agentrun("trace", "loop").exits(0).out
    assert "is whole" in agentrun("trace", "loop", "--verify").exits(0).err

    replayed = agentrun("replay", "-l", "batch=7", "--set", "maxSteps=3", "-o", "json").json()["summary"]
    assert (replayed["runs"], replayed["finished"], replayed["finishedCut"]) == (3, 2, {"MaxSteps": 1})
    report = CommandLine()("usage", "-A", "--by", "queue,namespace,reason", "-o", "csv").exits(0).out
    rows = [row for row in csv.DictReader(io.StringIO(report)) if row["namespace"] == namespace.name]
    assert [(row["queue"], row["reason"], row["runs"]) for row in rows] == [
        (queue, "Finished", "2"),
        (queue, "RepeatGuard", "1"),
    ]
    billed = sum(script.record().billed_tokens for script in scripts.values())
    assert sum(int(row["inputTokens"]) + int(row["outputTokens"]) for row in rows) == billed


def test_run_follows_to_the_whole_answer_and_replaces_no_secret(namespace, stage, tmp_path):
    script, key = stage.script(call("look"), say("é" * 9000)), {"name": "agent-model", "key": "key"}
    namespace.secret("agent-model", key="sk-the-clusters")
    stand_in = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "agent-model"}, "stringData": {"key": "x"}}
    spec = script.spec(tools=[script.tool("look")], model=script.model | {"apiKeySecretRef": key})
    path = manifest(tmp_path / "run.yaml", stand_in, resource("AgentRun", "job", spec))
    done = CommandLine("-n", namespace.name)("run", path).exits(0)
    assert done.out == "é" * 9000 + "\n"
    assert "#1 look" in done.err and "Secret agent-model: exists, and is left as it is" in done.err
    assert script.record().model_requests[0]["authorization"] == "Bearer sk-the-clusters"


def test_an_interrupt_leaves_the_runs_and_cancel_ends_them_in_the_users_name(namespace, stage, tmp_path):
    namespace.queue(stopPolicy="Hold")
    namespace.user("sam", "agentrun-submitter")
    sam = CommandLine("--kubeconfig", namespace.kubeconfig(tmp_path / "sam", "sam"))
    spec = stage.script(say("Never asked.")).spec()
    path = manifest(tmp_path / "runs.yaml", *(resource("AgentRun", name, spec, {"batch": "7"}) for name in "ab"))
    following = sam.start("run", path)
    next(line for line in following.stderr if "0/2 runs" in line)
    following.send_signal(signal.SIGINT)
    assert "goes on" in Outcome.of(following).exits(130).err
    namespace.run("a").reaches("Queued")

    sam("cancel", "-l", "batch=7", "-m", "wrong ticket").exits(0)
    collected = sam("results", "--wait").exits(1)
    assert [row["message"] for row in collected.lines()] == ["Cancelled by sam: wrong ticket"] * 2
    assert "you need the role agentrun-trace-reader" in collected.err


def test_counters_survive_a_suspension_an_eviction_and_a_deleted_pod(namespace, stage):
    agentrun = CommandLine("-n", namespace.name)
    gates = [stage.script() for _ in range(3)]
    script = stage.script(*(call(f"write{number}") for number in range(3)), call("write0", more="$step"))
    tools = [gate.tool(f"write{number}", gated=True) for number, gate in enumerate(gates)]
    run = namespace.submit(script.spec(tools=tools, limits={"maxSteps": 4}))
    gates[0].wait_for(tool_calls=1)
    following = agentrun.start("trace", run.name, "--follow", "-o", "jsonl")

    def let_the_call_finish(gate):
        eventually(lambda: all("deletionTimestamp" in pod["metadata"] for pod in run.pods()), "the pod's deletion")
        gate.open_gate()

    agentrun("suspend", run.name).exits(0)
    let_the_call_finish(gates[0])
    assert run.reaches("Suspended")["usage"]["toolCalls"] == 1
    eventually(lambda: not run.pods(), "no pod")
    agentrun("resume", run.name).exits(0)

    for gate, evict in ((gates[1], True), (gates[2], False)):
        gate.wait_for(tool_calls=1)
        (pod,) = (pod for pod in run.pods() if "deletionTimestamp" not in pod["metadata"])
        path, metadata = f"{namespace.core}/pods/{pod['metadata']['name']}", {"name": pod["metadata"]["name"]}
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        api(f"{path}/eviction", "POST", eviction) if evict else api(path, "DELETE")
        time.sleep(2)  # for the kubelet's SIGTERM, which leaves no mark; the call may finish within the grace period
        gate.open_gate()

    status = run.ends("MaxSteps")
    assert (status["usage"]["steps"], status["usage"]["toolCalls"], status["restarts"]) == (4, 4, 2)
    assert status["usage"]["totalTokens"] == script.record().billed_tokens
    assert [len(gate.record().tool_calls) for gate in gates] == [2, 1, 1]
    facts = [event["fact"] for event in Outcome.of(following).exits(0).lines()]
    assert [fact["cause"] for fact in facts if fact["type"] == "Released"] == ["Suspended", "Lost", "Lost"]
