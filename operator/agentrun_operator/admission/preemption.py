"""Chooses whom to evict so that one waiting run fits.

Victims are taken from the queue with the highest share first: the preemptor's own queue, or one that borrows a
resource that is short. Within a queue, the lowest priority goes first, then the newest admission, then the newest
run. Victims are removed until the run fits, and then those that were not needed are put back. If the run cannot fit,
nobody is evicted.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from heapq import heapify, heappop, heappush

from .ledger import Ledger
from .model import Eviction, EvictionCause, Holder, Policy, Queue, Run

Holders = Callable[[str], Iterable[Holder]]
_Rank = tuple[bool, int, float, float, str]

NOT_STARTED = math.inf
"""The `since` of a run that this decision has placed. It goes before any that would lose work."""


def permits(policy: Policy, preemptor: Run, priority: float) -> bool:
    return policy == "Any" or (policy == "LowerPriority" and priority < preemptor.priority)


def find_victims(
    run: Run, queue: Queue, others: Iterable[Queue], holders: Holders, ledger: Ledger
) -> list[Eviction] | None:
    """A set of victims with none to spare, or None. `others` are the borrowers that are worth a look."""
    short = ledger.short(queue, run.requests)
    if queue.reclaim == "Never" and any(run.requests[resource] > queue.quotas[resource].nominal for resource in short):
        return None
    queues = {other.name: other for other in others if not ledger.borrowed(other).keys().isdisjoint(short)}
    queues[queue.name] = queue
    candidates = {}
    for name in queues:
        policy = queue.within_queue if name == queue.name else queue.reclaim
        eligible = [
            holder
            for holder in (holders(name) if policy != "Never" else ())
            if permits(policy, run, holder.run.priority) and any(map(holder.run.requests.get, short))
        ]
        if eligible:
            candidates[name] = sorted(eligible, key=_rank, reverse=True)
    return _Search(run, queues, short, ledger).among(candidates) if candidates else None


def _rank(holder: Holder) -> _Rank:
    has_started = holder.since != NOT_STARTED
    return has_started, holder.run.priority, -holder.since, -holder.run.created, holder.run.key


class _Search:
    def __init__(self, run: Run, queues: Mapping[str, Queue], short: list[str], ledger: Ledger) -> None:
        self.run, self.queue, self.queues, self.short = run, queues[run.queue], queues, short
        self.before, self.ledger = ledger, ledger.copy()
        self.victims: list[Eviction] = []

    def among(self, candidates: dict[str, list[Holder]]) -> list[Eviction] | None:
        """Each list of candidates has the first to go at its end."""
        passed_over = self._remove(candidates, last_resort=False)
        if not self._fits():
            self._remove(passed_over, last_resort=True)
        if not self._fits():
            return None
        self._put_back()
        return self.victims

    def _remove(self, candidates: dict[str, list[Holder]], *, last_resort: bool) -> dict[str, list[Holder]]:
        """Remove candidates until the run fits, and return those that fair sharing protected.

        A victim's queue should still have at least the preemptor's share afterwards. As a last resort, one victim of
        each queue may go if its queue has a higher share before.
        """

        def turn(name: str) -> tuple[float, bool, _Rank, str]:
            own = name == self.queue.name
            return -self._share(self.queues[name]), own, _rank(candidates[name][-1]), name

        passed_over: dict[str, list[Holder]] = {}
        turns = [turn(name) for name in candidates]
        heapify(turns)
        while turns and not self._fits():
            name = heappop(turns)[-1]
            holder = candidates[name].pop()
            if cause := self._cause(holder.run, last_resort):
                self.ledger.release(self.queues[name], holder.run.requests)
                self.victims.append(Eviction(holder.run, cause, self.run))
            else:
                passed_over.setdefault(name, []).insert(0, holder)
            if candidates[name] and not last_resort:
                heappush(turns, turn(name))
        return passed_over

    def _cause(self, victim: Run, last_resort: bool) -> EvictionCause | None:
        if victim.queue == self.queue.name:
            return EvictionCause.PRIORITY
        other = self.queues[victim.queue]
        if not any(
            resource in self.short and victim.requests.get(resource) for resource in self.ledger.borrowed(other)
        ):
            return None
        if self.before.borrowed(self.queue, self.run.requests).keys().isdisjoint(self.short):
            return EvictionCause.RECLAIM
        ours = self._share(self.queue)
        left = self.ledger.share(other, {resource: -amount for resource, amount in victim.requests.items()})
        return EvictionCause.FAIR_SHARING if ours < self._share(other) and (last_resort or ours <= left) else None

    def _put_back(self) -> None:
        for eviction in reversed(self.victims[:-1]):
            queue = self.queues[eviction.run.queue]
            self.ledger.charge(queue, eviction.run.requests)
            if self._fits():
                self.victims.remove(eviction)
            else:
                self.ledger.release(queue, eviction.run.requests)

    def _share(self, queue: Queue) -> float:
        return self.ledger.share(queue, self.run.requests if queue is self.queue else {})

    def _fits(self) -> bool:
        return not self.ledger.short(self.queue, self.run.requests)
