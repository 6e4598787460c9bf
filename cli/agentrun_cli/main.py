"""The `agentrun` command line. Each command imports its own module when it is called, which keeps `--help` instant."""

import logging
import os
import sys
from typing import Annotated

import typer
from typer import Option

from agentrun_cli.errors import Exit, Problem
from agentrun_cli.options import (
    Context,
    Digest,
    Everywhere,
    Files,
    Format,
    Kubeconfig,
    Local,
    Message,
    Name,
    Names,
    Namespace,
    Output,
    ReportFormat,
    Secrets,
    Selector,
    Since,
    TraceFormat,
    Where,
    moment,
)

app = typer.Typer(
    help="Run LLM agents that are sure to stop, on a cluster or with --local, and see why they stopped.",
    epilog="Exit status: 0 Finished, 1 any other reason, 2 bad input, 3 awaiting approval or suspended.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)

Reasons = Annotated[list[str] | None, Option("--reason", metavar="REASON", help="Only runs that ended this way.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"agentrun {version('agentrun')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    files: Files,
    name: Annotated[str | None, Option("--name", metavar="NAME", help="Replaces the name in the file.")] = None,
    detach: Annotated[bool, Option("--detach", "-d", help="Create the runs, and do not wait for them.")] = False,
    secret: Secrets = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Start the runs in these files, and follow them."""
    from agentrun_cli.commands.run import run

    raise typer.Exit(run(Where(local, namespace, context, kubeconfig), files, name, detach, secret or [], output))


@app.command("list")
def list_runs(
    selector: Selector = None,
    reason: Reasons = None,
    phase: Annotated[list[str] | None, Option("--phase", metavar="PHASE", help="Only runs in this phase.")] = None,
    since: Since = None,
    output: Annotated[ReportFormat, Option("--output", "-o", help="How to print.")] = ReportFormat.TABLE,
    everywhere: Everywhere = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List runs, and why each one stopped."""
    from agentrun_cli.commands.inspect import list_runs

    where = Where(local, namespace, context, kubeconfig, everywhere)
    list_runs(where, selector, reason or [], phase or [], moment("--since", since), output)


@app.command()
def status(
    name: Name,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show where a run stands, and what it has used."""
    from agentrun_cli.commands.inspect import status

    status(Where(local, namespace, context, kubeconfig), name, output)


@app.command()
def results(
    names: Names = None,
    selector: Selector = None,
    wait: Annotated[bool, Option("--wait", help="Wait until every run has ended.")] = False,
    output: Annotated[TraceFormat, Option("--output", "-o", help="How to print.")] = TraceFormat.JSONL,
    everywhere: Everywhere = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a batch's reasons and whole answers."""
    from agentrun_cli.commands.results import results

    where = Where(local, namespace, context, kubeconfig, everywhere)
    raise typer.Exit(results(where, names or [], selector, wait, output))


@app.command()
def trace(
    name: Name,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the run ends.")] = False,
    verify: Annotated[bool, Option("--verify", help="Check the hash chain, and print its last hash.")] = False,
    full: Annotated[bool, Option("--full", help="Do not shorten long text.")] = False,
    uid: Annotated[str | None, Option("--uid", metavar="UID", help="An earlier run of the same name.")] = None,
    output: Annotated[TraceFormat, Option("--output", "-o", help="jsonl is one event a line.")] = TraceFormat.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show all that a run did, even once it is deleted."""
    from agentrun_cli.commands.trace import trace

    where = Where(local, namespace, context, kubeconfig)
    raise typer.Exit(trace(where, name, uid, output, follow=follow, verify=verify, full=full))


@app.command()
def approve(
    name: Name,
    digest: Digest = None,
    message: Message = None,
    secret: Secrets = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show the call that a run waits on, and send it."""
    from agentrun_cli.commands.steer import decide

    where = Where(local, namespace, context, kubeconfig)
    raise typer.Exit(decide(where, name, "Approve", digest, message, secret or [], output))


@app.command()
def deny(
    name: Name,
    digest: Digest = None,
    message: Message = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Refuse that call, and end the run."""
    from agentrun_cli.commands.steer import decide

    raise typer.Exit(decide(Where(local, namespace, context, kubeconfig), name, "Deny", digest, message, [], output))


@app.command()
def revise(
    name: Name,
    message: Annotated[str, Option("--message", "-m", metavar="TEXT", help="What the model is to do instead.")],
    digest: Digest = None,
    secret: Secrets = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Refuse that call, and tell the model why."""
    from agentrun_cli.commands.steer import decide

    where = Where(local, namespace, context, kubeconfig)
    raise typer.Exit(decide(where, name, "Revise", digest, message, secret or [], output))


@app.command()
def cancel(
    names: Names = None,
    selector: Selector = None,
    message: Message = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """End runs, in your name."""
    from agentrun_cli.commands.steer import cancel

    raise typer.Exit(cancel(Where(local, namespace, context, kubeconfig), names or [], selector, message, output))


@app.command()
def suspend(
    names: Names = None,
    selector: Selector = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Take away the pods of runs until they are resumed."""
    from agentrun_cli.commands.steer import suspend

    raise typer.Exit(suspend(Where(local, namespace, context, kubeconfig), names or [], selector, output))


@app.command()
def resume(
    names: Names = None,
    selector: Selector = None,
    secret: Secrets = None,
    output: Output = Format.TABLE,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Carry suspended runs on, with their counters."""
    from agentrun_cli.commands.steer import resume

    where = Where(local, namespace, context, kubeconfig)
    raise typer.Exit(resume(where, names or [], selector, secret or [], output))


@app.command()
def queues(output: Output = Format.TABLE, context: Context = None, kubeconfig: Kubeconfig = None) -> None:
    """Show each queue's use, borrowing, backlog and spend."""
    from agentrun_cli.commands.inspect import queues

    queues(Where(context=context, kubeconfig=kubeconfig), output)


@app.command()
def usage(
    by: Annotated[str, Option(metavar="COLUMNS", help="Any of queue, namespace, model and reason.")] = "queue",
    since: Since = None,
    until: Annotated[str | None, Option(metavar="TIME", help="Up to this time, given as for --since.")] = None,
    output: Annotated[ReportFormat, Option("--output", "-o", help="How to print.")] = ReportFormat.TABLE,
    everywhere: Everywhere = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Report tokens and cost, deleted runs included."""
    from agentrun_cli.commands.usage import usage

    where = Where(local, namespace, context, kubeconfig, everywhere)
    usage(where, by, moment("--since", since), moment("--until", until), output)


@app.command()
def replay(
    names: Names = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="LIMIT=VALUE", help="Such as maxSteps=10.")] = None,
    selector: Selector = None,
    since: Since = None,
    output: Output = Format.TABLE,
    everywhere: Everywhere = False,
    local: Local = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show where runs would have stopped under other limits."""
    from agentrun_cli.commands.replay import replay_runs

    where = Where(local, namespace, context, kubeconfig, everywhere)
    replay_runs(where, names or [], selector, moment("--since", since), settings or [], output)


@app.command()
def validate(files: Files, output: Output = Format.TABLE) -> None:
    """Check manifests, with no cluster."""
    from agentrun_cli.commands.validate import validate

    raise typer.Exit(validate(files, output))


@app.command()
def crds(output: Output = Format.YAML) -> None:
    """Print the CustomResourceDefinitions."""
    from agentrun_cli.commands.validate import crds

    crds(output)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from agentrun_cli.terminal import visible

        return f"warning: {visible(record.getMessage())}"


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except Exception as error:
        from agentrun_cli.terminal import note

        if os.environ.get("AGENTRUN_DEBUG"):
            raise
        if isinstance(error, Problem | OSError | UnicodeError):
            note(f"error: {error}")
        else:  # its text may quote a key or a run's content
            note(f"error: agentrun failed with {type(error).__name__}; set AGENTRUN_DEBUG=1 to see where")
        sys.exit(Exit.BAD_INPUT)
