"""One admission decision for one cohort. It reads a snapshot and changes nothing.

1. Queues with `HoldAndDrain` lose their runs.
2. Runs that have already preempted take the room that was made for them.
3. The best head among the queues is tried, again and again. It is admitted, or it claims quota that is about to be
   released, or it preempts, or it is blocked. Heads are ordered by: no need to borrow, the lowest share once admitted,
   the highest priority, the earliest creation.
4. A blocked head that fits its queue's nominal quota keeps its part of the pool from borrowers.
5. If any of that may have unblocked a head, step 3 is repeated.
6. Evictions that turned out not to be needed are dropped.
"""

import math
from collections import Counter
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from .model import Decision, Eviction, EvictionCause, Holder, Queue, Run, refused
from .preemption import find_victims, permits
from .snapshot import Member, Snapshot

_MAX_PASSES = 16
_ABOVE_EVERY_PRIORITY = 2**63
_Order = tuple[int, float, str]


def decide(snapshot: Snapshot) -> Decision:
    plan = _Plan(snapshot)
    plan.drain()
    plan.serve_preemptors()
    for _ in range(_MAX_PASSES):
        if not plan.serve_heads():
            break
    plan.spare()
    return Decision(tuple(plan.admitted.values()), tuple(plan.evictions.values()), tuple(plan.preemptors.values()))


class _Line:
    """One queue's waiting runs in order, merged from its groups, without those that are held."""

    __slots__ = ("groups", "member", "placed")

    def __init__(self, member: Member, placed: dict[str, Holder]) -> None:
        self.member, self.placed = member, placed
        self.groups: list[tuple[_Order, int, list[Run]]] = []
        for runs in member.backlog.values():
            if not (member.holds and member.hold_on(runs[0])):
                self._push(runs, 0)

    @property
    def head(self) -> Run:
        _, index, runs = self.groups[0]
        return runs[index]

    def next_run(self) -> None:
        _, index, runs = heappop(self.groups)
        self._push(runs, index + 1)

    def next_group(self) -> None:
        heappop(self.groups)

    def _push(self, runs: list[Run], start: int) -> None:
        for index in range(start, len(runs)):
            if runs[index].key not in self.placed:
                heappush(self.groups, (runs[index].order, index, runs))
                return


class _Plan:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.members = snapshot, snapshot.members
        self.now, self.soon = snapshot.now.copy(), snapshot.soon.copy()
        self.admitted: dict[str, Run] = {}
        self.evictions: dict[str, Eviction] = {}
        self.preemptors: dict[str, Run] = {}
        self.placed: dict[str, dict[str, Holder]] = {}
        """By queue, the runs that this decision has admitted or has set quota aside for."""
        self.kept: Counter[str] = Counter()
        self.keepers: set[str] = set()
        self.claimants: set[str] = set()
        self.changes = 0
        self.look_again = False
        self._borrowers: tuple[int, list[tuple[float, Queue]]] = (-1, [])
        self.lowest: int | None = None
        self.lowest_placed = _ABOVE_EVERY_PRIORITY

    def drain(self) -> None:
        for member in self.members.values():
            if member.queue.stop_policy == "HoldAndDrain":
                for holder in list(self._holders(member.queue.name)):
                    self._evict(Eviction(holder.run, EvictionCause.DRAIN))

    def serve_preemptors(self) -> None:
        for run in self.snapshot.preemptors.values():
            member = self.members[run.queue]
            is_open = member.queue.stop_policy == "None" and not member.hold_on(run)
            if is_open and not (refused(member.queue, run.requests) or self.soon.short(member.queue, run.requests)):
                self._place(run, member.queue, preempted=True)

    def serve_heads(self) -> bool:
        """One pass over the heads. Returns whether another could do more."""
        self.kept.clear()
        self.keepers.clear()
        self.look_again, changes = False, self.changes
        lines = (
            _Line(member, self.placed.get(name, {}))
            for name, member in self.members.items()
            if member.backlog and member.queue.stop_policy == "None"
        )
        turns = [self._turn(line) for line in lines if line.groups]
        heapify(turns)
        while turns:
            borrows, _, _, line = heappop(turns)
            queue, run = line.member.queue, line.head
            if refused(queue, run.requests) or self.soon.too_large(queue, run.requests):
                line.next_group()
            elif self._try(run, queue, borrows):
                line.next_run()
            elif queue.strict:
                continue
            else:
                line.next_group()
            if line.groups:
                heappush(turns, self._turn(line))
        return self.look_again and self.changes > changes

    def spare(self) -> None:
        for eviction in reversed(list(self.evictions.values())):
            queue = self.members[eviction.run.queue].queue
            if eviction.preemptor and not self.soon.short(queue, eviction.run.requests):
                self.soon.charge(queue, eviction.run.requests)
                del self.evictions[eviction.run.key]

    def _turn(self, line: _Line) -> tuple[bool, float, _Order, _Line]:
        queue, run = line.member.queue, line.head
        borrowed = self.soon.borrowed(queue, run.requests)
        return any(map(run.requests.get, borrowed)), self.soon.share_of(queue, borrowed), line.groups[0][0], line

    def _try(self, run: Run, queue: Queue, borrows: bool) -> bool:
        if not self.soon.short(queue, run.requests):
            if borrows and self._takes_kept_quota(run, queue):
                return False
            self._place(run, queue, preempted=False)
            return True
        if victims := self._victims(run, queue, borrows):
            for eviction in victims:
                self._evict(eviction)
            self._place(run, queue, preempted=True)
            return True
        if not borrows and queue.name not in self.keepers:
            self.keepers.add(queue.name)
            self.kept.update(self.soon.draw(queue, run.requests))
        return False

    def _takes_kept_quota(self, run: Run, queue: Queue) -> bool:
        if not self.kept:
            return False
        draw = self.soon.draw(queue, run.requests)
        borrowed = self.soon.borrowed(queue, run.requests).keys() & draw.keys()
        takes = any(draw[resource] > self.soon.pool[resource] - self.kept[resource] for resource in borrowed)
        self.look_again |= takes
        return takes

    def _victims(self, run: Run, queue: Queue, borrows: bool) -> list[Eviction] | None:
        if queue.within_queue == "Never" and queue.reclaim == "Never":
            return None
        # These cheap tests spare a cohort of a thousand blocked heads a thousand searches.
        lowest = self._lowest_priority()
        own = permits(queue.within_queue, run, lowest)
        others = []
        if permits(queue.reclaim, run, lowest):
            borrowed = self.soon.borrowed(queue, run.requests)
            entitled = not borrows or borrowed.keys().isdisjoint(self.soon.short(queue, run.requests))
            floor = -1.0 if own or entitled else self.soon.share_of(queue, borrowed)
            for share, other in self._ranked_borrowers():
                if share <= floor:
                    break
                others.append(other)
        self.look_again |= queue.reclaim != "Never"
        return find_victims(run, queue, others, self._holders, self.soon) if own or others else None

    def _ranked_borrowers(self) -> list[tuple[float, Queue]]:
        if self._borrowers[0] != self.changes:
            queues = (self.members[name].queue for name in self.soon.borrowers)
            ranked = sorted(((self.soon.share(queue), queue) for queue in queues), key=lambda pair: -pair[0])
            self._borrowers = self.changes, ranked
        return self._borrowers[1]

    def _lowest_priority(self) -> int:
        if self.lowest is None:
            held = (holder.run.priority for member in self.members.values() for holder in member.holders.values())
            self.lowest = min(held, default=_ABOVE_EVERY_PRIORITY)
        return min(self.lowest, self.lowest_placed)

    def _holders(self, name: str) -> Iterator[Holder]:
        for key, holder in self.members[name].holders.items():
            if not holder.stopping and key not in self.evictions:
                yield holder
        yield from self.placed.get(name, {}).values()

    def _place(self, run: Run, queue: Queue, *, preempted: bool) -> None:
        """Admit a run that fits soon if it also fits now, and otherwise set its quota aside."""
        self.changes += 1
        self.lowest_placed = min(self.lowest_placed, run.priority)
        self.soon.charge(queue, run.requests)
        self.placed.setdefault(queue.name, {})[run.key] = Holder(run, since=math.inf)
        if self.now.short(queue, run.requests) or (queue.strict and queue.name in self.claimants):
            self.claimants.add(queue.name)
            if preempted:
                self.preemptors[run.key] = run
        else:
            self.now.charge(queue, run.requests)
            self.admitted[run.key] = run

    def _evict(self, eviction: Eviction) -> None:
        run = eviction.run
        queue = self.members[run.queue].queue
        self.changes += 1
        self.look_again = True
        self.soon.release(queue, run.requests)
        if self.placed.get(run.queue, {}).pop(run.key, None) is None:
            self.evictions[run.key] = eviction
        elif self.admitted.pop(run.key, None):  # It has not started, so it simply goes on waiting.
            self.now.release(queue, run.requests)
        self.preemptors.pop(run.key, None)
