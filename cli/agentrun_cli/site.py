"""What a command needs of the place where runs live, which is a cluster or this machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

from agentrun_cli.errors import Problem
from agentrun_cli.options import Where
from agentrun_cli.runs import Json

if TYPE_CHECKING:
    from agentrun_cli.archive import Archive

Changes = dict[str, Json | None]
"""AgentRuns by UID, with None for one that has been deleted."""


class Site(Protocol):
    where: Where

    @property
    def archive(self) -> Archive: ...

    @property
    def user(self) -> str: ...

    def get(self, name: str) -> Json: ...

    def runs(self, selector: str | None) -> list[Json]: ...

    def watch(self, selector: str | None) -> Iterator[Changes]:
        """Every matching run, and then what changes, for ever."""

    def pending_arguments(self, run: Json) -> str:
        """The whole and unredacted arguments of the call that this run's status says it waits on."""

    def cancel(self, run: Json, message: str | None) -> Json: ...

    def suspend(self, run: Json) -> Json: ...


@contextmanager
def open_site(where: Where) -> Iterator[Site]:
    if where.local:
        from agentrun_cli.local.site import open_local

        with open_local(where) as site:
            yield site
    else:
        from agentrun_cli.cluster.site import ClusterSite

        yield ClusterSite(where)


def chosen(site: Site, names: Sequence[str], selector: str | None) -> list[Json]:
    """The runs that a command is to change. Naming none is a mistake, and never means all."""
    if bool(names) == bool(selector and selector.strip()):
        raise Problem("give either the names of runs, or --selector")
    return [site.get(name) for name in dict.fromkeys(names)] if names else site.runs(selector)
