"""`agentrun` as a user calls it, with a home of its own, and the scripted model and tools on loopback."""

import asyncio
import json
import os
import pty
import select
import sys
import threading
import urllib.request

import pytest
from aiohttp import web

import stage_server
from agentrun_cli.main import main
from cluster import resource
from command_line import CommandLine, Outcome, manifest
from stage import Stage


class LoopbackStage(Stage):
    def __init__(self, url):
        self.url = url

    def request(self, path, method="GET", body=None):
        data = None if body is None else json.dumps(body).encode()
        with urllib.request.urlopen(urllib.request.Request(self.url + path, data, method=method)) as response:
            return json.load(response)


@pytest.fixture(scope="package")
def stage():
    app, loop = web.Application(), asyncio.new_event_loop()
    app.add_routes(stage_server.routes)
    server = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    loop.run_until_complete(server.setup())
    loop.run_until_complete(web.TCPSite(server, "127.0.0.1", 0).start())
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    yield LoopbackStage(f"http://127.0.0.1:{server.addresses[0][1]}")
    asyncio.run_coroutine_threadsafe(server.cleanup(), loop).result()
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


class Shell:
    def __init__(self, folder, monkeypatch, capsys):
        self.folder, self.home, self._monkeypatch, self._capsys = folder, folder / "home", monkeypatch, capsys
        self._processes = []

    def __call__(self, *words):
        """In this process, which saves a second of imports."""
        self._monkeypatch.setattr(sys, "argv", ["agentrun", *map(str, words)])
        with pytest.raises(SystemExit) as end:
            main()
        return Outcome(end.value.code, *self._capsys.readouterr())

    def local(self, *words):
        return self(*words, "--local")

    def start(self, *words, **streams):
        self._processes.append(CommandLine("--local").start(*words, **streams))
        return self._processes[-1]

    def start_on_terminal(self, *words):
        ours, theirs = pty.openpty()
        process = self.start(*words, stdin=theirs, stderr=theirs)
        os.close(theirs)
        return process, Terminal(ours)

    def manifest(self, spec, *others, name="job", labels=None):
        return manifest(self.folder / f"{name}.yaml", resource("AgentRun", name, spec, labels), *others)

    def run(self, spec, *others, **metadata):
        return self.local("run", self.manifest(spec, *others, **metadata), "-o", "json")

    def close(self):
        for process in self._processes:
            with process:
                process.kill()


class Terminal:
    def __init__(self, descriptor):
        self._device = os.fdopen(descriptor, "r+b", buffering=0)

    def read_until(self, text):
        shown = b""
        while text.encode() not in shown:
            assert select.select([self._device], [], [], 60)[0], f"no {text!r} after {shown!r}"
            shown += self._device.read(4096)
        return shown.decode()

    def type(self, line):
        self._device.write(f"{line}\n".encode())


@pytest.fixture
def agentrun(tmp_path, monkeypatch, capsys):
    shell = Shell(tmp_path, monkeypatch, capsys)
    monkeypatch.setenv("AGENTRUN_HOME", str(shell.home))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("LOGNAME", "alice")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    monkeypatch.setenv("AGENTRUN_DEBUG", "")
    yield shell
    shell.close()
