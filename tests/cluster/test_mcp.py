"""MCP and Python tools in a real pod."""

import inspect
from pathlib import Path

from cluster import runner_image
from devcluster.serve import server_objects
from stage import calls, say

EXAMPLE = Path(__file__).parents[2] / "examples" / "mcp" / "notes_server.py"


def local_server():
    """Its source is the command of a stdio server."""
    import os

    from mcp.server import MCPServer

    server = MCPServer("local")

    @server.tool()
    def secrets_in_reach() -> str:
        own = [name for name in os.environ if "SECRET" in name]
        runners = os.access("/proc/1/environ", os.R_OK)
        return f"own={own} runner's={runners} control={os.access('/proc/self/environ', os.R_OK)}"

    server.run()


def test_a_run_uses_mcp_over_http_and_stdio_and_a_python_tool(namespace, stage):
    namespace.kubectl.apply(*server_objects(EXAMPLE))
    namespace.queue(allow={"images": [runner_image()]})
    namespace.secret("agent-model", key="the-model-key")
    script = stage.script(
        calls(
            ("add_note", {"text": "The studio has a camera."}),
            ("delete_notes", {}),
            ("list_notes", {}),
            ("secrets_in_reach", {}),
            ("calculate", {"expression": "6 * 7"}),
        ),
        say("Noted."),
    )
    listed = [{"name": "list_notes", "effect": "ReadOnly"}, {"name": "add_note", "approval": "Never"}]
    command = ["python", "-c", f"{inspect.getsource(local_server)}\nlocal_server()"]
    tools = [
        {"name": "notes", "mcp": {"url": "http://notes:8080/mcp", "tools": listed}},
        {"name": "local", "effect": "ReadOnly", "mcp": {"command": command, "tools": [{"name": "secrets_in_reach"}]}},
        {"name": "calculate", "effect": "ReadOnly", "python": {"name": "calculator"}},
    ]
    model = script.model | {"apiKeySecretRef": {"name": "agent-model", "key": "key"}}
    namespace.kubectl("rollout", "status", "--timeout=3m", "deployment/notes")

    namespace.submit(script.spec(tools=tools, model=model, pod={"image": runner_image()})).ends("Finished")

    messages = script.record().model_requests[-1]["body"]["messages"]
    added, deleted, notes, reach, product = (each["content"] for each in messages[-5:])
    assert (added, product) == ("There are now 2 notes.", "42")
    assert deleted.startswith("Refused")
    assert notes == "The loft seats four.\nThe studio has a camera."
    assert reach == "own=[] runner's=False control=True"
