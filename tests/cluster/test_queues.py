"""Tenants that share GPUs, on the cluster."""

import time

from cluster import API_VERSION, api, eventually
from queueing import GPU, ONE_GPU, owners, queue_status, ready_queue, waits_for
from stage import call, say


def test_a_flood_borrows_idle_gpus_and_gives_them_back_without_repeating_a_write(new_namespace, stage, record_property):
    a, b = new_namespace(), new_namespace()
    grant = {"cohortName": a.name, "quotas": [{"resource": GPU, "nominalQuota": 2}]}
    queue_a = ready_queue(a, **grant)
    ready_queue(b, **grant, preemption={"reclaimWithinCohort": "Any"})
    bookings, model_a = stage.script(say("unused")), stage.script(call("book"), say("Booked.", gated=True))
    spec = model_a.spec(tools=[bookings.tool("book", gated=True)], pod=ONE_GPU)
    flood = [a.submit(spec, f"flood-{number:03}", {"early": str(number < 4)}) for number in range(200)]

    bookings.wait_for(tool_calls=4)
    eventually(lambda: queue_status(queue_a).get("pendingRuns") == 196, lambda: queue_status(queue_a))
    assert (queue_status(queue_a)["used"], queue_status(queue_a)["borrowed"]) == (f"{GPU}=4/2", f"{GPU}=2")
    assert f"{GPU}: 1 (quota 2, may borrow 2)" in waits_for(flood[-1], "WaitingForQuota")
    first = owners(a)
    assert first == {run.name for run in flood[:4]}

    # The victims have a write in flight. They keep their GPUs until it is answered.
    model_b, asked = stage.script(say("Done.", gated=True)), time.monotonic()
    guests = [b.submit(model_b.spec(pod=ONE_GPU)) for _ in range(2)]
    for run in guests:
        waits_for(run, "Preempting")
    assert b.pods() == []
    bookings.open_gate()
    eventually(lambda: len(b.pods()) == 2, "the lender's pods")
    record_property("seconds_to_reclaim", round(time.monotonic() - asked, 1))
    assert len(owners(a)) == 2
    victims = first - owners(a)

    model_b.open_gate()
    for run in guests:
        run.ends("Finished")
    eventually(lambda: owners(a) == first, lambda: f"{victims} to resume ahead of the backlog, not {owners(a)}")
    api(f"{a.custom}/agentruns?labelSelector=early%3DFalse", "DELETE")
    eventually(lambda: queue_status(queue_a)["pendingRuns"] == 0, "the backlog to go")
    model_a.open_gate()
    for run in flood[:4]:
        status = run.ends("Finished")
        assert (status["usage"]["steps"], status["usage"]["toolCalls"], status.get("restarts", 0)) == (2, 1, 0)
    assert len(bookings.record().tool_calls) == 4
    eventually(lambda: queue_status(queue_a)["used"] == f"{GPU}=0/2", "the quota to be free")


def test_a_sidecar_counts_toward_quota_and_a_run_that_can_never_fit_is_rejected(namespace, stage):
    queue = ready_queue(namespace, quotas=[{"resource": GPU, "nominalQuota": 1}], allow={"images": ["*"]})
    pod = ONE_GPU | {"sidecars": [{"name": "server", "image": "localhost/unused", **ONE_GPU}]}
    status = namespace.submit(stage.script(say("Done.")).spec(pod=pod)).ends("Rejected")
    assert f"needs 2 {GPU}, and queue {queue} can have at most 1" in status["termination"]["message"]
    assert namespace.pods() == []


def test_a_waiting_run_outlives_a_hold_a_lowered_quota_and_the_deletion_of_its_queue(namespace, stage):
    queue = ready_queue(namespace, quotas=[{"resource": "runs", "nominalQuota": 1}], stopPolicy="Hold")
    path = f"/apis/{API_VERSION}/agentqueues/{queue}"
    granted = api(path)
    run = namespace.submit(stage.script(say("Done.")).spec())
    waits_for(run, "QueueStopped")

    api(path, "PATCH", {"spec": {"stopPolicy": "None", "quotas": [{"resource": "runs", "nominalQuota": 0}]}})
    waits_for(run, "ExceedsQuota")
    api(path, "DELETE")
    waits_for(run, "QueueMissing")
    assert namespace.pods() == []

    again = granted | {"metadata": {"name": queue}, "spec": granted["spec"] | {"stopPolicy": "None"}}
    api(f"/apis/{API_VERSION}/agentqueues", "POST", again)
    assert run.ends("Finished")["queueName"] == queue
