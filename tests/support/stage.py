"""Programs stage_server.py on the cluster, and reads back what it received.

script = stage.script(call("book", room="a"), say("Booked."))
run = namespace.submit(script.spec(tools=[script.tool("book", gated=True)], limits={"maxSteps": 3}))
script.wait_for(tool_calls=1)  # the call has arrived, and is held
script.open_gate()
run.ends("Finished")
assert [each["arguments"] for each in script.record().tool_calls] == [{"room": "a"}]
"""

from pathlib import Path
from types import SimpleNamespace

from cluster import Namespace, api, eventually, unique
from devcluster.serve import server_objects


def say(text, **behaviour):
    """A reply that is an answer. Behaviour: gated=True, delay=SECONDS, output_tokens=N, status=503."""
    return {"text": text, **behaviour}


def call(name, /, **arguments):
    """A reply with one call. An argument that is "$step" becomes the step's number, so no two calls are alike."""
    return calls((name, arguments))


def calls(*names_and_arguments, **behaviour):
    return {"calls": names_and_arguments, **behaviour}


class Stage:
    """The server, in a namespace of its own."""

    def __init__(self):
        self.namespace = Namespace()
        self.url = f"http://stage.{self.namespace.name}:8080"
        self.namespace.kubectl.apply(*server_objects(Path(__file__).with_name("stage_server.py")))
        self.namespace.kubectl("rollout", "status", "--timeout=3m", "deployment/stage")

    def request(self, path, method="GET", body=None):
        return api(f"{self.namespace.core}/services/stage:8080/proxy{path}", method, body)

    def script(self, *replies, by_arrival=False):
        """The model gives reply N to a history with N replies in it, and repeats the last one for ever.

        Several runs can share a script, and then share its record and its gate. With `by_arrival`, the Nth request
        gets reply N whatever its history, which is how to script a failure followed by a success.
        """
        return Script(self, replies, by_arrival)


class Script:
    def __init__(self, stage, replies, by_arrival):
        self.stage, self.id = stage, unique("script")
        self.task = f"Follow {self.id}."
        self.model = {"name": "scripted", "baseURL": f"{stage.url}/v1"}
        self._put("", {"replies": replies, "by_arrival": by_arrival})

    def _put(self, path, body):
        self.stage.request(f"/scripts/{self.id}{path}", "PUT", body)

    def spec(self, **fields):
        return {"task": self.task, "model": self.model} | fields

    def tool(self, name, *, result="ok", status=200, delay=0, gated=False, method="POST", **fields):
        """Serve a tool, and return its entry for spec.tools. It needs no approval unless `fields` say so."""
        self._put(f"/tools/{name}", {"result": result, "status": status, "delay": delay, "gated": gated})
        http = {"method": method, "url": f"{self.stage.url}/tools/{self.id}/{name}"}
        timeout = {"timeoutSeconds": 300} if gated else {}
        return {"name": name, "http": http, "parameters": {"type": "object"}, "approval": "Never"} | timeout | fields

    def open_gate(self):
        self._put("/gate", True)

    def close_gate(self):
        self._put("/gate", False)

    def record(self):
        """model_requests, tool_calls, billed_tokens, peak_model_requests, peak_tool_calls, and how many are held."""
        return SimpleNamespace(**self.stage.request(f"/scripts/{self.id}"))

    def wait_for(self, *, model_requests=0, tool_calls=0):
        def arrived():
            record = self.record()
            return len(record.model_requests) >= model_requests and len(record.tool_calls) >= tool_calls and record

        return eventually(arrived, lambda: f"{model_requests} requests and {tool_calls} calls: {self.record()}")
