"""What happens while the operator is away, and when it is back."""

from types import SimpleNamespace

import pytest

from cluster import Namespace, Operator, api, command, eventually
from stage import call, say

GPU = {"resources": {"limits": {"nvidia.com/gpu": 1}}}
QUEUES_CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/agentqueues.agentrun.dev"


def gpus(count):
    return [{"resource": "nvidia.com/gpu", "nominalQuota": count}]


def live_pods(namespace):
    return [pod for pod in namespace.pods() if pod["status"]["phase"] not in ("Succeeded", "Failed")]


def reason_of(status):
    return next(each["reason"] for each in status["conditions"] if each["type"] == "Complete")


def test_six_runs_through_two_gpus_never_hold_more_though_the_operator_is_killed_halfway(namespace, stage, operator):
    namespace.queue(quotas=gpus(2))
    script = stage.script(call("book"), say("done"))
    spec = script.spec(tools=[script.tool("book", delay=1)], pod=GPU)
    runs = [namespace.submit(spec) for _ in range(6)]
    counts = []

    def calls_reach(count):
        counts.append(len(live_pods(namespace)))
        return len(script.record().tool_calls) >= count

    eventually(lambda: calls_reach(3), "half of the runs")
    operator.kill()
    eventually(lambda: calls_reach(6), "the other half")

    assert [run.ends("Finished")["restarts"] for run in runs] == [0] * 6
    assert max(counts) == 2 and len(script.record().tool_calls) == 6


def make_crd_older():
    """Take a field out of a CRD. Returns a function that puts it back, and leaves Helm its owner."""
    crd = api(QUEUES_CRD)
    undo = {
        "spec": api(QUEUES_CRD)["spec"],
        "metadata": {"managedFields": crd["metadata"]["managedFields"]},
    }
    del crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["borrowed"]
    api(QUEUES_CRD, "PATCH", {"spec": crd["spec"]})
    return lambda: [api(QUEUES_CRD, "PATCH", {key: value}) for key, value in undo.items()]


@pytest.fixture(scope="module")
def outage(stage):
    """One absence of the operator, with a run in every state, and what was seen during it."""
    home, doomed = Namespace(), Namespace()
    home.queue(quotas=gpus(1))
    quick, held, frozen = (
        stage.script(say("done")),
        stage.script(say("done", gated=True)),
        stage.script(say("", gated=True)),
    )
    slow = held.spec(model=held.model | {"timeoutSeconds": 600})
    it = SimpleNamespace(home=home, quick=quick, held=held, frozen_script=frozen)
    it.finished = home.submit(quick.spec())
    it.running = home.submit(slow | {"pod": GPU})
    it.queued = home.submit(quick.spec(pod=GPU))
    it.deleted = home.submit(quick.spec(suspend=True))
    it.forgotten = home.submit(quick.spec(suspend=True))
    doomed.submit(quick.spec(pod={"nodeSelector": {"agentrun.dev/no-such-node": "true"}}))
    it.finished.ends("Finished")
    held.wait_for(model_requests=1)
    it.frozen = home.submit(frozen.spec(limits={"wallBudgetSeconds": 10, "startTimeoutSeconds": 25}))
    frozen.wait_for(model_requests=1)
    it.frozen.freeze()

    restore_crd = make_crd_older()
    try:
        with Operator().stopped():
            it.deleted.delete()
            doomed.delete()
            (it.pod,) = it.running.pods()
            api(f"{it.running.path}/status", "PATCH", {"status": None})  # as if it had never been written
            status = {"podName": "gone", "journalEvents": 50}  # as if the journal had gone back
            api(f"{it.forgotten.path}/status", "PATCH", {"status": status})
            (old,) = it.finished.pods()
            api(f"{home.core}/pods/{old['metadata']['name']}", "DELETE")
            it.newcomer = home.submit(quick.spec())
            it.killed = eventually(
                lambda: [pod["status"] for pod in it.frozen.pods() if pod["status"]["phase"] == "Failed"],
                "the deadline",
            )
            it.unreported = it.frozen.status()
            it.namespace_went = eventually(lambda: api(doomed.core) is None, "the namespace to go")
        it.outdated = it.newcomer.until(lambda status: reason_of(status) == "CRDOutdated", "CRDOutdated")
        it.pods_while_outdated = it.newcomer.pods()
    finally:
        restore_crd()
    it.old_pod = old
    yield it
    home.delete()


def test_a_frozen_runner_is_killed_by_its_deadline_with_no_operator_and_the_reason_is_right_afterwards(outage):
    assert outage.killed[0]["reason"] == "DeadlineExceeded" and "termination" not in outage.unreported
    assert outage.frozen.ends("PodDeadline")["usage"]["modelRequests"] == 1
    assert len(outage.frozen_script.record().model_requests) == 1


def test_an_older_crd_admits_nothing_and_says_so_until_it_is_upgraded(outage):
    assert "lacks status.borrowed" in outage.outdated["conditions"][0]["message"] and not outage.pods_while_outdated
    outage.newcomer.ends("Finished")


def test_a_namespace_that_is_deleted_meanwhile_goes_away(outage):
    assert outage.namespace_went


def test_a_run_that_is_deleted_meanwhile_ends_as_cancelled_in_the_journal(outage):
    trace = ("agentrun", "trace", "-n", outage.home.name, outage.deleted.name)
    eventually(lambda: "The AgentRun was deleted" in command(*trace).stdout, "the ending in its trace")


def test_a_run_whose_journal_went_back_never_starts_over(outage):
    assert outage.forgotten.ends("PodLost")["termination"]["target"] == "journal"


def test_a_finished_run_does_not_start_again_for_a_pod_from_its_past(outage):
    metadata = {key: outage.old_pod["metadata"][key] for key in ("name", "labels", "ownerReferences")}
    before = outage.finished.status()
    api(f"{outage.home.core}/pods", "POST", {"metadata": metadata, "spec": outage.old_pod["spec"]})
    eventually(lambda: not outage.finished.pods(), "the pod to be removed")
    assert outage.finished.status() == before


def test_a_pod_without_a_status_is_adopted_and_its_quota_is_counted(outage):
    outage.newcomer.ends("Finished")
    assert outage.running.reaches("Running")["podName"] == outage.pod["metadata"]["name"]
    outage.queued.until(lambda status: reason_of(status) == "WaitingForQuota", "the wait for its GPU")
    assert not outage.queued.pods()

    outage.held.open_gate()
    assert outage.running.ends("Finished")["restarts"] == 0
    outage.queued.ends("Finished")
    assert [pod["metadata"]["uid"] for pod in outage.running.pods()] == [outage.pod["metadata"]["uid"]]
    assert len(outage.held.record().model_requests) == 1
