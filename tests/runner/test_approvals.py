"""An approval covers one exact call, once."""

import asyncio

from lab import call, calls, say

DONE = say("Done.")


async def test_a_write_waits_and_then_the_stored_call_is_sent_without_asking_the_model_again(lab):
    lab.tool("pay", effect=None)
    lab.model(call("pay", amount=10**20, to="é"), DONE)
    run = await lab.run()
    run.parked()
    assert run.status["pendingApproval"]["arguments"] == '{"amount": 100000000000000000000, "to": "é"}'
    assert (run.events[-1].fact.type, lab.received()) == ("Released", {})
    await lab.decide("Approve")
    (await lab.play()).ended("Finished", steps=2, modelRequests=2)
    assert [one.body for one in lab.receptions] == [{"amount": 10**20, "to": "é"}]


async def test_the_same_call_with_the_same_id_needs_an_approval_of_its_own(lab):
    reply = call("pay", amount=1)
    reply["tool_calls"][0]["id"] = "same"
    lab.tool("pay", effect="Write")
    lab.model(reply)
    first = (await lab.run()).parked()
    await lab.decide("Approve")
    assert (await lab.play()).parked() != first
    assert lab.received() == {"pay": 1}


async def test_the_same_call_in_another_run_has_another_digest(lab):
    lab.tool("pay", effect="Write")
    lab.model(call("pay", amount=1))
    assert (await lab.run()).parked() != (await lab.run()).parked()


async def test_a_pause_in_the_middle_of_a_replys_calls_repeats_none_of_those_made(lab):
    lab.tool("mail", effect="Write", approval="Never")
    lab.tool("pay", effect="Write")
    lab.tool("lookup")
    lab.model(calls(("lookup", {}), ("mail", {}), ("pay", {}), ("mail", {"to": "b"})), DONE)
    (await lab.run()).parked()
    assert lab.received() == {"lookup": 1, "mail": 1}
    await lab.decide("Approve")
    (await lab.play()).ended("Finished")
    assert [one.tool for one in lab.receptions] == ["lookup", "mail", "pay", "mail"]


async def test_a_denial_ends_the_run_and_names_who_gave_it(lab):
    lab.tool("pay", effect="Write")
    lab.model(call("pay"))
    (await lab.run()).parked()
    await lab.decide("Deny", "too much")
    assert (await lab.outcome()).ended("ApprovalDenied").status["termination"]["by"] == "approver"
    assert lab.received() == {}


async def test_revise_refuses_the_call_and_hands_the_message_to_the_model(lab):
    lab.tool("pay", effect="Write")
    lab.model(call("pay", amount=100), DONE)
    (await lab.run(limits={"maxCorrections": 0})).parked()
    await lab.decide("Revise", "Pay half.")
    (await lab.play()).ended("Finished", toolCalls=0)
    assert lab.requests[1]["messages"][-1]["content"].endswith("Pay half.")


async def test_a_call_that_the_guards_refuse_is_never_put_before_a_person(lab):
    lab.tool("pay", effect="Write", maxCalls=0)
    lab.model(call("pay"))
    (await lab.run()).ended("ToolCallBudget")


async def test_an_approval_that_outlasts_the_tools_timeout_and_the_wall_budget_runs_neither_clock(lab):
    lab.tool("pay", effect="Write", timeoutSeconds=2)
    lab.model(call("pay"), DONE)
    (await lab.run(limits={"wallBudgetSeconds": 3})).parked()
    await asyncio.sleep(3.1)
    await lab.decide("Approve")
    (await lab.play()).ended("Finished", toolCalls=1)
