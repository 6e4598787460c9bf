"""`agentrun` in a process of its own, and what a call of it gave."""

import json
import subprocess
import sys
from typing import NamedTuple

from status_check import check_status


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @classmethod
    def of(cls, process):
        out, err = process.communicate(timeout=180)
        return cls(process.returncode, out, err or "")

    def exits(self, code=0):
        assert self.code == code, self
        return self

    def json(self):
        assert self.out, self
        return json.loads(self.out)

    def lines(self):
        return [json.loads(line) for line in self.out.splitlines()]

    @property
    def status(self):
        check_status(run := self.json())
        return run["status"]

    def ended(self, reason="Finished"):
        assert self.status.get("termination", {}).get("reason") == reason, self
        return self.exits(0 if reason == "Finished" else 1).status

    def parked(self):
        return self.exits(3).status["pendingApproval"]["digest"]

    def refused(self, cause):
        """One clear line, as the last thing said."""
        last = self.exits(2).err.splitlines()[-1]
        assert last.startswith("error: ") and cause in last and "Traceback" not in self.err, self
        return self


class CommandLine:
    """`agentrun("list")` waits for the Outcome, and `agentrun.start("list")` does not. Both add these options."""

    def __init__(self, *options):
        self.options = options

    def __call__(self, *words):
        return Outcome.of(self.start(*words))

    def start(self, *words, **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        command = [sys.executable, "-m", "agentrun_cli", *map(str, (*words, *self.options))]
        return subprocess.Popen(command, text=True, **streams)


def manifest(path, *documents):
    path.write_text("".join(f"---\n{json.dumps(document, ensure_ascii=False)}\n" for document in documents))
    return path
