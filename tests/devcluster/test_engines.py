"""Which engine the cluster gets, and what happens where there is none. Docker and podman are stand-in scripts."""

import pytest

from devcluster import __main__ as commands
from devcluster import nodes, offline
from devcluster.host import NoCluster

WORKS = "exit 0"
NO_DAEMON = "exit 1"
NO_REGISTRY = '[ "$1" != pull ]'


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(*, can_assemble, **programs):
        for name, script in programs.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
            (tmp_path / name).chmod(0o755)

        def prepare_machine():
            if not can_assemble:
                raise NoCluster("assembling a node image needs root")

        monkeypatch.setattr(offline, "prepare_machine", prepare_machine)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("DEVCLUSTER_ENGINE", raising=False)
    monkeypatch.setattr(nodes, "ENGINE_FILE", tmp_path / "engine")
    return set_up


@pytest.mark.parametrize(
    ("programs", "engine"),
    [
        ({"docker": WORKS, "podman": WORKS}, "docker"),
        ({"docker": NO_DAEMON, "podman": WORKS}, "podman"),
        ({"docker": NO_REGISTRY, "podman": NO_REGISTRY}, "sandbox"),
        ({}, "sandbox"),
    ],
)
def test_the_first_engine_that_can_get_a_node_image_is_chosen(machine, programs, engine):
    machine(can_assemble=True, **programs)
    assert nodes.choose_engine() == engine


def test_a_named_engine_is_the_only_one_tried(machine, monkeypatch):
    machine(can_assemble=True, docker=WORKS, podman=NO_REGISTRY)
    monkeypatch.setenv("DEVCLUSTER_ENGINE", "podman")
    with pytest.raises(NoCluster, match=r"^podman cannot pull [^;]+$"):
        nodes.choose_engine()


def test_without_a_cluster_the_demo_says_why_and_runs_locally(machine, monkeypatch, capsys):
    machine(can_assemble=False, docker=NO_DAEMON)
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr(commands.local_demo, "run", lambda: 7)
    assert commands.dispatch(["demo"]) == 7
    why = "`docker info` fails; podman is not installed; assembling a node image needs root"
    assert why in capsys.readouterr().err


@pytest.mark.parametrize("command", ["demo", "test"])
def test_in_ci_the_lack_of_a_cluster_is_a_failure(machine, monkeypatch, command):
    machine(can_assemble=False)
    monkeypatch.setenv("CI", "true")
    with pytest.raises(NoCluster, match="needs root"):
        commands.dispatch([command])
