"""The operator's metrics, made at scrape time.

Counters of runs are the journal's durable totals, so nothing is counted twice or forgotten at a restart. Only the
leader exports them and the queues' gauges, so a sum over replicas is right. No label holds a run's name.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain
from typing import Final, Literal, NamedTuple

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from agentrun_api.events import Cause
from agentrun_api.queue import Budget
from agentrun_api.queue_status import Spend
from agentrun_api.reasons import REFUSALS, Reason
from agentrun_api.status import Phase
from agentrun_api.tally import BOUNDS
from agentrun_operator.admission.model import Figures, Quota

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
PREFIX: Final = "agentrun_"
MAX_MODELS: Final = 32
"""Model names of one queue. Tenants may choose them freely, so later ones are counted as `other`."""
WAIT_BOUNDS: Final = (0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600, 14400, 86400)


class Family(NamedTuple):
    kind: Literal["counter", "gauge", "histogram"]
    labels: str
    help: str


FAMILIES: Final = {
    "terminations": Family("counter", "queue layer reason", "Runs that have ended."),
    "refusals": Family("counter", "queue reason", "Calls and replies that the guards refused."),
    "model_requests": Family(
        "counter", "queue model status", "Model requests: ok, an HTTP status, unanswered, or lost with their pod."
    ),
    "tool_calls": Family("counter", "queue outcome", "Tool calls, by how they came back."),
    "tokens": Family("counter", "queue model direction", "Input and output tokens, estimates included."),
    "cost": Family("counter", "queue model", "Cost, in the currency of the models' prices."),
    "decisions": Family("counter", "queue decision", "Decisions on calls that needed approval."),
    "pod_releases": Family("counter", "queue cause", "Pods given up by runs that go on: preempted, lost, and so on."),
    "run_active_seconds": Family("histogram", "queue", "Time that ended runs spent against their wall budget."),
    "run_steps": Family("histogram", "queue", "Steps of ended runs."),
    "runs": Family("gauge", "queue phase", "AgentRuns that exist. Phase AwaitingApproval is the approvals waiting."),
    "queue_active": Family("gauge", "queue", "1 if the queue admits runs."),
    "queue_quota": Family("gauge", "queue resource", "Nominal quota, in the resource's own unit."),
    "queue_usage": Family("gauge", "queue resource", "What the queue's pods hold."),
    "queue_borrowed": Family("gauge", "queue resource", "The part of the usage that is borrowed from the cohort."),
    "queue_oldest_wait_seconds": Family("gauge", "queue", "How long the longest-waiting run has waited."),
    "queue_budget": Family("gauge", "queue unit", "The budget of one period, in tokens or cost."),
    "queue_budget_remaining": Family("gauge", "queue unit", "What is neither spent nor reserved in this period."),
    "operator_leader": Family("gauge", "", "1 on the replica that holds the Lease."),
    "operator_healthy": Family("gauge", "check", "1 if the check passes: watches, crds or journal."),
    "journal_certificate_expiry_timestamp_seconds": Family("gauge", "", "When the journal's certificate expires."),
    "journal_size_bytes": Family("gauge", "", "The size of the journal's database."),
}
PROCESS_FAMILIES: Final = {
    "queue_wait_seconds": Family("histogram", "queue", "Time from queueing to admission."),
    "operator_errors": Family("counter", "where", "Unexpected errors, each of which is also logged."),
    "notifications": Family("counter", "result", "Notices of queues with notify: sent, failed or dropped."),
}
"""What each process counts for itself, from zero."""

Sample = tuple[str, tuple[str, ...], float]
"""A family's name, label values and a value."""


@dataclass(frozen=True, slots=True)
class Health:
    leader: bool
    watches_ok: bool
    crds_ok: bool
    journal_ok: bool
    certificate_expiry: float | None = None
    journal_bytes: int | None = None


@dataclass(frozen=True, slots=True)
class QueueView:
    name: str
    active: bool
    quotas: Mapping[str, Quota]
    figures: Figures
    budget: Budget | None = None
    spend: Spend | None = None
    oldest_wait_seconds: float = 0


@dataclass(frozen=True, slots=True)
class View:
    """What the leader knows."""

    queues: Sequence[QueueView]
    runs: Mapping[tuple[str, Phase], int]
    tallies: Iterable[tuple[str, str, float]] | None
    """Queue, series and total, oldest series first. None if the journal did not answer: zeros would be a reset."""


class Metrics:
    def __init__(self) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.errors = self._counter("operator_errors", "reconcile")
        self.notifications = self._counter("notifications", "sent", "failed", "dropped")
        self._waits = Histogram(*_declaration("queue_wait_seconds"), buckets=WAIT_BOUNDS, registry=self.registry)

    def waited(self, queue: str, seconds: float) -> None:
        self._waits.labels(queue).observe(max(0, seconds))

    def render(self, health: Health, view: View | None) -> bytes:
        samples = _health(health)
        if view:
            for queue in view.queues:
                self._waits.labels(queue.name)
            samples = chain(samples, _runs(view), *map(_queue, view.queues), _totals(view))
        return generate_latest(_Scrape(samples)) + generate_latest(self.registry)

    def _counter(self, name: str, *known: str) -> Counter:
        counter = Counter(*_declaration(name), registry=self.registry)
        for value in known:
            counter.labels(value)
        return counter


def _declaration(name: str) -> tuple[str, str, list[str]]:
    return PREFIX + name, PROCESS_FAMILIES[name].help, PROCESS_FAMILIES[name].labels.split()


def _health(health: Health) -> Iterator[Sample]:
    yield "operator_leader", (), health.leader
    yield "operator_healthy", ("watches",), health.watches_ok
    yield "operator_healthy", ("crds",), health.crds_ok
    yield "operator_healthy", ("journal",), health.journal_ok
    if health.certificate_expiry is not None:
        yield "journal_certificate_expiry_timestamp_seconds", (), health.certificate_expiry
    if health.journal_bytes is not None:
        yield "journal_size_bytes", (), health.journal_bytes


def _runs(view: View) -> Iterator[Sample]:
    zeros = {(queue.name, phase): 0 for queue in view.queues for phase in Phase}
    for labels, count in {**zeros, **view.runs}.items():
        yield "runs", labels, count


def _queue(queue: QueueView) -> Iterator[Sample]:
    yield "queue_active", (queue.name,), queue.active
    yield "queue_oldest_wait_seconds", (queue.name,), queue.oldest_wait_seconds
    for resource, quota in queue.quotas.items():
        yield "queue_quota", (queue.name, resource), quota.nominal / 1000
        yield "queue_borrowed", (queue.name, resource), queue.figures.borrowed.get(resource, 0) / 1000
    for resource in sorted({"runs", *queue.quotas, *queue.figures.usage}):
        yield "queue_usage", (queue.name, resource), queue.figures.usage.get(resource, 0) / 1000
    if budget := queue.budget:
        tokens, cost = (queue.spend.tokens, queue.spend.cost) if queue.spend else (0, "0")
        for unit, limit, spent in ("tokens", budget.max_tokens, tokens), ("cost", budget.max_cost, cost):
            if limit is not None:
                yield "queue_budget", (queue.name, unit), float(limit)
                yield "queue_budget_remaining", (queue.name, unit), max(0, float(limit) - float(spent))


def _totals(view: View) -> Iterator[Sample]:
    if view.tallies is None:
        return
    # Without a zero before it, increase() would miss each reason's first run.
    known = {"terminations": Reason, "refusals": REFUSALS, "pod_releases": Cause}
    totals = defaultdict[tuple[str, ...], float](float)
    totals.update({(name, queue.name, value): 0 for queue in view.queues for name in known for value in known[name]})
    models = defaultdict[str, set[str]](set)
    for queue, series, total in view.tallies:
        name, *labels = series.split(" ")
        if name not in FAMILIES:  # a later release wrote it
            continue
        if "model" in FAMILIES[name].labels:
            if len(models[queue]) < MAX_MODELS:
                models[queue].add(labels[0])
            labels[0] = labels[0] if labels[0] in models[queue] else "other"
        totals[(name, queue, *labels)] += total
    layers = {reason.value: reason.layer for reason in Reason}
    for (name, queue, *labels), total in totals.items():
        if name == "terminations":
            labels.insert(0, layers.get(labels[0], ""))
        yield name, (queue, *labels), total


class _Scrape(Collector):
    def __init__(self, samples: Iterable[Sample]) -> None:
        self._values: dict[str, dict[tuple[str, ...], float]] = {name: {} for name in FAMILIES}
        for name, labels, value in samples:
            self._values[name][tuple(map(str, labels))] = float(value)

    def collect(self) -> Iterator[Metric]:
        for name, family in FAMILIES.items():
            metric, values = Metric(PREFIX + name, family.help, family.kind), self._values[name]
            if family.kind == "histogram":
                _fill_histogram(metric, BOUNDS[name], values)
            else:
                sample = metric.name + ("_total" if family.kind == "counter" else "")
                for labels, value in values.items():
                    metric.add_sample(sample, dict(zip(family.labels.split(), labels, strict=True)), value)
            yield metric


def _fill_histogram(metric: Metric, bounds: Sequence[int], values: Mapping[tuple[str, ...], float]) -> None:
    buckets = [*map(str, bounds), "+Inf"]
    for queue in dict.fromkeys(queue for queue, _ in values):
        counts = list(accumulate(values.get((queue, bucket), 0.0) for bucket in buckets))
        for bucket, count in zip(buckets, counts, strict=True):
            metric.add_sample(f"{metric.name}_bucket", {"queue": queue, "le": bucket}, count)
        metric.add_sample(f"{metric.name}_count", {"queue": queue}, counts[-1])
        metric.add_sample(f"{metric.name}_sum", {"queue": queue}, values.get((queue, "sum"), 0.0))
