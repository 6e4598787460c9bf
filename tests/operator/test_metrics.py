"""From journal events to what Prometheus reads."""

from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal

from prometheus_client.parser import text_string_to_metric_families

from agentrun_api import events
from agentrun_api.events import Cause, Charge, Entry
from agentrun_api.progress import Progress
from agentrun_api.queue import Budget
from agentrun_api.queue_status import Spend
from agentrun_api.reasons import Reason
from agentrun_api.status import Phase
from agentrun_api.tally import tallies
from agentrun_operator.admission.model import Figures, Quota
from agentrun_operator.metrics import FAMILIES, MAX_MODELS, PROCESS_FAMILIES, Health, Metrics, QueueView, View
from cluster import TOOLS, command

HEALTH = Health(leader=True, watches_ok=True, crds_ok=False, journal_ok=True, certificate_expiry=9, journal_bytes=9)
QUEUE = QueueView(
    "a",
    active=True,
    quotas={"cpu": Quota(1500)},
    figures=Figures(1, 0, usage={"cpu": 2000, "runs": 1000}, borrowed={"cpu": 500}, available={}, share=0),
    budget=Budget(period="Day", max_cost="5", max_tokens=100),
    spend=Spend(period_start=datetime.now(UTC), tokens=130, cost="1.25"),
)


def request(number, model="m"):
    return events.Requested(request=number, model=model, size=1, prompt=100, cap=50, cost=Decimal(2))


def run(model="m"):
    """A run that meets an error, a reply, a refusal, a preemption with a request in flight, and its step limit."""
    return [
        events.Admitted(attempt=1, pod="p"),
        request(1, model),
        events.RequestFailed(request=1, charge=Charge(), status=503),
        request(2, model),
        events.Replied(request=2, charge=Charge(input_tokens=10, output_tokens=5, cost=Decimal("0.5"))),
        events.Refused(step=1, reason=Reason.REPEAT_GUARD),
        events.Returned(call=1, outcome="Ok"),
        events.Decided(digest="d", decision="Approve", by="alice", time=datetime.now(UTC)),
        request(3, model),
        events.Released(attempt=1, cause=Cause.PREEMPTED),
        events.Ended(stop=events.Stop(reason=Reason.MAX_STEPS)),
    ]


def totals(*runs):
    sums = Counter()
    for facts in runs:
        progress = Progress()
        for entry in (Entry(fact=fact, at=7) for fact in facts):
            for series, amount in tallies(progress, entry):
                sums[series] += amount
            progress.apply(entry)
    return [("a", series, total) for series, total in sums.items()]


def render(rows, health=HEALTH):
    return Metrics().render(health, View([QUEUE], {("a", Phase.RUNNING): 1}, rows)).decode()


def samples(text):
    """Values by a sample's name and its label values, in the order of the labels' names."""
    return {
        " ".join([sample.name.removeprefix("agentrun_"), *dict(sorted(sample.labels.items())).values()]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_counters_follow_the_events_and_a_lost_reply_is_charged_as_in_status():
    rejected = [events.Ended(stop=events.Stop(reason=Reason.REJECTED))]
    expected = {
        "terminations_total Loop a MaxSteps": 2,
        "terminations_total Infrastructure a Rejected": 1,
        "terminations_total Agent a Finished": 0,
        "refusals_total a RepeatGuard": 2,
        "pod_releases_total Preempted a": 2,
        "model_requests_total m a ok": 2,
        "model_requests_total m a 503": 2,
        "model_requests_total m a lost": 2,
        "tokens_total input m a": 220,
        "tokens_total output m a": 110,
        "cost_total m a": 5,
        "run_active_seconds_bucket 5 a": 0,
        "run_active_seconds_bucket 10 a": 2,
        "run_active_seconds_bucket +Inf a": 2,
        "run_active_seconds_sum a": 14,
        "run_steps_count a": 2,
    }
    assert expected.items() <= samples(render(totals(run(), run(), rejected))).items()


def test_gauges_are_in_base_units_and_a_lowered_budget_has_nothing_left():
    expected = {
        "runs Running a": 1,
        "runs AwaitingApproval a": 0,
        "queue_quota a cpu": 1.5,
        "queue_usage a cpu": 2,
        "queue_borrowed a cpu": 0.5,
        "queue_budget_remaining a cost": 3.75,
        "queue_budget_remaining a tokens": 0,
        "operator_healthy crds": 0,
    }
    assert expected.items() <= samples(render([])).items()


def test_a_standby_or_a_silent_journal_exports_no_counter_that_could_double_or_reset():
    standby = Metrics().render(Health(False, True, True, True), None).decode()
    assert samples(standby)["operator_leader"] == 0
    assert not any(name.startswith(("terminations", "runs", "queue_usage")) for name in samples(standby))
    assert not any(name.startswith("terminations") for name in samples(render(None)))


def test_a_tenants_model_names_stay_text_and_cannot_multiply_the_series():
    names = ['a"b\\{c}', *(f"m{index}" for index in range(MAX_MODELS + 9))]
    costs = {name: value for name, value in samples(render(totals(*map(run, names)))).items() if "cost_total" in name}
    assert len(costs) == MAX_MODELS + 1
    assert (costs[f"cost_total {names[0]} a"], costs["cost_total other a"]) == (2.5, 25)


def test_every_documented_family_is_exported_and_passes_promtools_lint():
    text = render([*totals(run()), ("a", "from_a_later_release x", 1)])
    command(TOOLS / "promtool", "check", "metrics", stdin=text)
    families = {each.name for each in text_string_to_metric_families(text) if each.samples}
    documented = {f"agentrun_{name}" for name in FAMILIES | PROCESS_FAMILIES}
    assert {name for name in families if not name.startswith("process_")} == documented
