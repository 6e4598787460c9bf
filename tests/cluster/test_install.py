"""The distribution, installed away from the checkout: from a built wheel, and from a git URL."""

import json
import os
import sys
from contextlib import ExitStack

import pytest

from cluster import ROOT, command, on_worker, runner_image
from devcluster import examples, local_demo, nodes
from installation import process
from stage import call, say
from status_check import check_status


def uv(*arguments):
    # The sandbox has no outside network. `make setup` has left every dependency in uv's cache.
    offline = ["--offline"] if nodes.engine() == "sandbox" else []
    command(sys.executable, "-m", "uv", *offline, *arguments)


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The bin folder of a new environment."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "wheel":
        uv("build", "--python", sys.executable, "--out-dir", folder, ROOT)
        (source,) = folder.glob("*.whl")
    else:
        source = f"git+{ROOT.as_uri()}"
    environment = folder / "environment"
    uv("venv", "--python", sys.executable, environment)
    uv("pip", "install", "--python", environment, "--constraint", ROOT / "constraints.txt", source)
    where = command(environment / "bin/python", "-c", "import agentrun_api; print(agentrun_api.__file__)", cwd=folder)
    assert where.stdout.startswith(str(environment))
    return environment / "bin"


def test_agentrun_finishes_an_example_locally(installed, tmp_path):
    with local_demo.playground() as address:
        text = (examples.FOLDER / "quickstart.yaml").read_text().replace("127.0.0.1:8080", address)
        (tmp_path / "run.yaml").write_text(text)
        environment = os.environ | {"AGENTRUN_HOME": str(tmp_path / "home")}
        done = command(
            installed / "agentrun", "run", "run.yaml", "--local", "-o", "json", cwd=tmp_path, env=environment
        )

    run = json.loads(done.stdout)
    check_status(run)
    assert (run["status"]["termination"]["reason"], run["status"]["answer"]) == ("Finished", "It is 42.")


def test_agentrun_operator_reconciles_a_run(installed, tmp_path, namespace, stage, operator):
    """The chart's operator is off. This one and its journal run on the machine, which pods reach as their gateway."""
    machine = on_worker("ip", "route", "show", "default").split()[2]
    try:
        journal_port, metrics_port = local_demo.free_port(machine), local_demo.free_port()
    except OSError:
        pytest.skip("the nodes are in a virtual machine or a user namespace, so pods cannot reach this process")
    environment = os.environ | {
        "AGENTRUN_NAMESPACE": namespace.name,
        "AGENTRUN_DATABASE_URL": f"sqlite:///{tmp_path}/journal.db",
        "AGENTRUN_JOURNAL_URL": f"https://{machine}:{journal_port}",
        "AGENTRUN_LISTEN_ADDRESS": machine,
        "AGENTRUN_LISTEN_PORT": str(journal_port),
        "AGENTRUN_HTTP_PORT": str(metrics_port),
        "AGENTRUN_RUNNER_IMAGE": runner_image(),
    }
    script = stage.script(call("book", room="a"), say("Booked."))

    with operator.stopped(), ExitStack() as processes:
        for program in ("agentrun-journal", "agentrun-operator"):
            processes.enter_context(process(installed / program, cwd=tmp_path, env=environment))
        status = namespace.submit(script.spec(tools=[script.tool("book")])).ends("Finished")

    assert status["answer"] == "Booked."
    assert [each["arguments"] for each in script.record().tool_calls] == [{"room": "a"}]
