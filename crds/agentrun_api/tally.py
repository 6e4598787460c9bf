"""What each event adds to a queue's running totals, from which the counters in the metrics are read.

The journal adds them in the transaction that appends the event. So they outlive the process and the run's retention,
and neither a restart nor a failover counts anything twice. A series' name and labels are a stored format.
"""

from collections.abc import Iterator
from typing import Final, NamedTuple

from agentrun_api.events import Charge, Decided, Ended, Entry, Refused, Released, Replied, RequestFailed, Returned
from agentrun_api.progress import Progress, in_full

BOUNDS: Final = {
    "run_active_seconds": (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 14400),
    "run_steps": (1, 2, 3, 5, 10, 15, 25, 50, 100, 200, 500, 2000),
}
"""The upper bounds of each histogram's buckets."""


class Tally(NamedTuple):
    series: str
    """A name and its label values, joined by spaces, which none of them can hold."""
    amount: float


def tallies(before: Progress, entry: Entry) -> Iterator[Tally]:
    """`before` is the run's progress without this entry."""
    match fact := entry.fact:
        case Replied() | RequestFailed() if held := before.reserved.get(fact.request):
            status = "ok" if isinstance(fact, Replied) else str(fact.status or "unanswered")
            yield from _request(held.model, status, fact.charge)
        case Refused():
            yield Tally(f"refusals {fact.reason}", 1)
        case Returned():
            yield Tally(f"tool_calls {fact.outcome}", 1)
        case Decided():
            yield Tally(f"decisions {fact.decision}", 1)
        case Released():
            yield Tally(f"pod_releases {fact.cause}", 1)
        case Ended():
            yield Tally(f"terminations {fact.stop.reason}", 1)
            if before.attempt:
                yield from _observation("run_active_seconds", max(before.active_seconds, entry.at or 0))
                yield from _observation("run_steps", before.steps)
    if isinstance(fact, Released | Ended):
        for lost in before.reserved.values():
            yield from _request(lost.model, "lost", in_full(lost))


def _request(model: str, status: str, charge: Charge) -> Iterator[Tally]:
    yield Tally(f"model_requests {model} {status}", 1)
    yield Tally(f"tokens {model} input", charge.input_tokens)
    yield Tally(f"tokens {model} output", charge.output_tokens)
    yield Tally(f"cost {model}", float(charge.cost))


def _observation(name: str, value: float) -> Iterator[Tally]:
    bound = next((bound for bound in BOUNDS[name] if value <= bound), "+Inf")
    yield Tally(f"{name} {bound}", 1)
    yield Tally(f"{name} sum", value)
