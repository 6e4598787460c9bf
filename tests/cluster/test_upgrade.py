"""`helm test`, and an upgrade, a reinstall and a restore with runs in flight."""

import pytest

from cluster import API_VERSION, SYSTEM, api, eventually, resource, unique
from installation import helm, install, journal, leader, terminations, values
from stage import call, say


@pytest.fixture
def before():
    """The release's values, which the next test finds in place."""
    before = values()
    yield before
    if "agentrun" not in helm("list", "--short").split() or values() != before:
        install(before)


def approve(run):
    """Approve the run's next call, and wait until that has been taken up."""
    digest = run.until(lambda status: "pendingApproval" in status, "a call")["pendingApproval"]["digest"]
    user = run.namespace.kubectl.json("auth", "whoami")["status"]["userInfo"]["username"]
    decision = {"runName": run.name, "digest": digest, "decision": "Approve", "by": user}
    api(f"{run.namespace.custom}/agentapprovals", "POST", resource("AgentApproval", unique("yes"), decision))
    run.until(lambda status: status.get("pendingApproval", {}).get("digest") != digest, "the approval")


def test_helm_test_takes_a_run_to_its_answer_and_leaves_nothing():
    assert "Succeeded" in helm("test", "agentrun")
    assert api(f"/apis/{API_VERSION}/namespaces/{SYSTEM}/agentruns")["items"] == []


def test_the_operators_pods_pass_the_restricted_standard(kubectl, operator):
    assert operator.pods()
    label, enforce = ("label", "--dry-run=server", "namespace"), "pod-security.kubernetes.io/enforce=restricted"
    assert "violate" not in kubectl(*label, SYSTEM, enforce).stderr
    assert "violate" in kubectl(*label, "kube-system", enforce).stderr


def test_an_upgrade_and_a_reinstall_lose_no_run_and_count_none_twice(stage, namespace, operator, before):
    queue = namespace.queue(quotas=[{"resource": "runs", "nominalQuota": 1}])
    scripts = {name: stage.script(call("write", n=1), call("write", n=2), say("Done.")) for name in "abc"}

    def submit(name, **tool):
        return namespace.submit(scripts[name].spec(tools=[scripts[name].tool("write", **tool)]))

    namespace.submit(scripts["a"].spec(priority=10**6)).ends("Rejected")
    parked = submit("a", approval="Required")
    parked.reaches("AwaitingApproval")
    writing = submit("b", gated=True)
    scripts["b"].wait_for(tool_calls=1)
    queued = submit("c")
    queued.reaches("Queued")

    old, added = leader(), unique("from-values")
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/agentapprovals.agentrun.dev"
    api(crd, "PATCH", {"spec": {"names": {"categories": ["older"]}}})
    spec = {"budget": {"period": "Day", "maxTokens": 20_000_000}}
    install(before | {"queues": {added: spec}})
    assert leader()["metadata"]["uid"] != old["metadata"]["uid"]
    assert api(crd)["spec"]["names"]["categories"] == ["agents"]
    added_path = f"/apis/{API_VERSION}/agentqueues/{added}"
    assert eventually(lambda: api(added_path), "the queue from the values")["spec"] == spec
    scripts["b"].open_gate()
    assert [run.ends("Finished")["restarts"] for run in (writing, queued)] == [0, 0]

    helm("uninstall", "agentrun", "--cascade=foreground")
    eventually(lambda: not api(operator.path), "the operator to go")
    install(before)
    eventually(lambda: not api(added_path), "the removal of the queue that left the values")
    approve(parked)
    approve(parked)
    parked.ends("Finished")

    for script in scripts.values():
        record = script.record()
        assert [each["arguments"] for each in record.tool_calls] == [{"n": 1}, {"n": 2}]
        assert len(record.model_requests) == 3
    assert terminations(leader(), queue) == {"Finished": 3, "Rejected": 1}


def test_a_restored_backup_repeats_no_write(stage, namespace, operator):
    def submit(*replies):
        script = stage.script(*replies, say("Done."))
        run = namespace.submit(script.spec(tools=[script.tool("write", approval="Required")]))
        run.reaches("AwaitingApproval")
        return script, run

    (_, finished), (_, midway) = pairs = submit(call("write", n=1)), submit(call("write", n=1), call("write", n=2))
    backup = journal("backup", "-")
    approve(finished)
    approve(midway)
    finished.ends("Finished")
    midway.reaches("AwaitingApproval")

    # The backup has both first calls still waiting, and their approvals are still on the cluster.
    journal("restore", "--replace", "-", data=backup)
    operator.replace()
    midway.ends("PodLost")
    namespace.submit(stage.script(say("Still working.")).spec()).ends("Finished")
    finished.ends("Finished")
    assert [len(script.record().tool_calls) for script, _ in pairs] == [1, 1]
