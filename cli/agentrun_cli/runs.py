"""An AgentRun as JSON, from a cluster or from the local journal: what it says, and how it is shown."""

import json
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any, Final

from agentrun_cli.errors import Exit
from agentrun_cli.options import Format, Where
from agentrun_cli.terminal import indented, one_line, print_data

Json = dict[str, Any]

DEFAULT_NAMESPACE: Final = "default"


def name_of(run: Json) -> str:
    return str(run["metadata"]["name"])


def uid_of(run: Json) -> str:
    return str(run["metadata"]["uid"])


def status_in(run: Json) -> Json:
    return run.get("status") or {}


def reason_of(run: Json) -> str | None:
    reason: str | None = status_in(run).get("termination", {}).get("reason")
    return reason


def is_at_rest(run: Json) -> bool:
    """Whether the run has ended, or waits for a person."""
    return status_in(run).get("phase") in ("Succeeded", "Failed", "AwaitingApproval", "Suspended")


def created(run: Json) -> datetime:
    return datetime.fromisoformat(run["metadata"]["creationTimestamp"])


def age(run: Json) -> str:
    seconds = max(0, int((datetime.now(UTC) - created(run)).total_seconds()))
    size, unit = next((pair for pair in ((86400, "d"), (3600, "h"), (60, "m")) if seconds >= 2 * pair[0]), (1, "s"))
    return f"{seconds // size}{unit}"


def condition(resource: Json, kind: str) -> Json:
    return next((one for one in status_in(resource).get("conditions", ()) if one["type"] == kind), {})


def standing(run: Json) -> str:
    """The phase or the reason, with the operator's words for it."""
    status = status_in(run)
    if termination := status.get("termination"):
        return f"{termination['reason']}: {termination['message']}"
    if not status.get("phase"):
        return "Created: the operator has yet to see it."
    message = "pendingApproval" not in status and condition(run, "Complete").get("message")
    return f"{status['phase']}: {message}" if message else str(status["phase"])


def exit_for(reasons: Iterable[str | None]) -> Exit:
    seen = set(reasons)
    return Exit.FAILED if seen - {"Finished", None} else Exit.WAITING if None in seen else Exit.OK


def print_runs(runs: Sequence[Json], output: Format, *, listed: bool = False) -> None:
    """As `kubectl get` does: one run as itself, and any other number as a List."""
    items = [
        run | {"metadata": {key: value for key, value in run["metadata"].items() if key != "managedFields"}}
        for run in runs
    ]
    alone = len(items) == 1 and not listed
    print_data(items[0] if alone else {"apiVersion": "v1", "kind": "List", "items": items}, output)


def next_step(where: Where, run: Json) -> str | None:
    status, name, namespace = status_in(run), name_of(run), run["metadata"].get("namespace")
    if where.local and namespace == DEFAULT_NAMESPACE:
        namespace = None
    if pending := status.get("pendingApproval"):
        command = where.command("approve", name, namespace=namespace)
        return f"To see the call to {pending['tool']} and decide: {command} (or deny, or revise)"
    if status.get("phase") == "Suspended":
        return f"To carry on: {where.command('resume', name, namespace=namespace)}"
    return None


def show_call(run: Json, arguments: str) -> None:
    """The whole call, on standard error. No character of it is hidden, and none is interpreted."""
    pending = status_in(run)["pendingApproval"]
    lines = [f"Run      {run['metadata']['namespace']}/{name_of(run)}", f"Tool     {pending['tool']}"]
    for tool in run["spec"].get("tools", ()):
        if tool["name"] == pending["tool"] and (http := tool.get("http")):
            lines.append(f"Address  {http.get('method', 'POST')} {http['url']}")
    lines += [f"Digest   {pending['digest']}", f"Expires  {pending['expiryTime']}"]
    if doubt := pending.get("doubt"):
        lines.append(f"Warning  {doubt}")
    print(*map(one_line, lines), "Arguments", indented(_spread(arguments), "  "), sep="\n", file=sys.stderr, flush=True)


def _spread(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), indent=2, ensure_ascii=False)
    except (ValueError, RecursionError):  # redaction can leave text that is no longer JSON
        return arguments
