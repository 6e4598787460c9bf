"""Decides which runs get quota and which give it up. Nothing here does I/O; `Book` is the way in."""

from .book import Book
from .convert import queue_from
from .model import RUNS, Amounts, Decision, Eviction, EvictionCause, Figures, Hold, Holder, Queue, Quota, Run, Wait

__all__ = [
    "RUNS",
    "Amounts",
    "Book",
    "Decision",
    "Eviction",
    "EvictionCause",
    "Figures",
    "Hold",
    "Holder",
    "Queue",
    "Quota",
    "Run",
    "Wait",
    "queue_from",
]
