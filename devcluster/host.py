"""Where things are on this machine, and how commands are run there and against the cluster."""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HERE = ROOT / "devcluster"
STATE = ROOT / ".cluster"
TOOLS = STATE / "tools" / "bin"
EXEC = STATE / "exec"
WORKER = "agentrun-worker"

Argument = str | Path


class NoCluster(Exception):
    """This machine cannot run a cluster. The message says why."""


def say(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def under_ci() -> bool:
    return os.environ.get("CI", "").lower() in {"true", "1"}


def run(*command: Argument, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    """Return the command's output. If it fails, the CalledProcessError carries both streams."""
    environment = {**os.environ, **(env or {})}
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, check=True, cwd=ROOT, env=environment
    ).stdout


def succeeds(*command: Argument) -> bool:
    try:
        run(*command)
    except (subprocess.CalledProcessError, FileNotFoundError):
        return False
    return True


def inside(*command: Argument, stdin: str = "") -> str:
    """Run a command where the cluster is reachable."""
    return run(EXEC, *command, stdin=stdin)


def files_under(paths: Iterable[Path]) -> list[Path]:
    found = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return sorted(file for file in found if file.is_file() and "__pycache__" not in file.parts)


def fingerprint(*paths: Path, base: Path = ROOT) -> str:
    """A short digest of the names and contents of these files and folders."""
    digest = hashlib.sha256()
    for file in files_under(paths):
        digest.update(bytes(file.relative_to(base)) + b"\0" + hashlib.sha256(file.read_bytes()).digest())
    return digest.hexdigest()[:12]
