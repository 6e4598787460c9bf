"""`helm test`: submits one run, plays its model, and checks that the run ends with that model's answer."""

import json
import os
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socket import AF_INET, AF_INET6
from typing import Any
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
ANSWER = "The installation works."
SECONDS = 240


class Model(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": ANSWER}}
        body = json.dumps({"choices": [choice], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def in_url(address: str) -> str:
    return f"[{address}]" if ":" in address else address


def api(method: str, name: str = "", body: object = None) -> Any:
    server = f"https://{in_url(os.environ['KUBERNETES_SERVICE_HOST'])}:{os.environ['KUBERNETES_SERVICE_PORT']}"
    url = f"{server}/apis/agentrun.dev/v1alpha1/namespaces/{(ACCOUNT / 'namespace').read_text()}/agentruns/{name}"
    headers = {"Authorization": f"Bearer {(ACCOUNT / 'token').read_text()}", "Content-Type": "application/json"}
    request = Request(url.rstrip("/"), json.dumps(body).encode() if body else None, headers, method=method)
    tls = HTTPSHandler(context=ssl.create_default_context(cafile=ACCOUNT / "ca.crt"))
    with build_opener(ProxyHandler({}), tls).open(request, timeout=30) as response:
        return json.load(response)


def main() -> int:
    address = os.environ["POD_IP"]
    ThreadingHTTPServer.address_family = AF_INET6 if ":" in address else AF_INET
    threading.Thread(target=ThreadingHTTPServer((address, 8000), Model).serve_forever, daemon=True).start()
    spec = {"task": "Say that it works.", "model": {"name": "helm-test", "baseURL": f"http://{in_url(address)}:8000"}}
    head = {"apiVersion": "agentrun.dev/v1alpha1", "kind": "AgentRun", "metadata": {"generateName": "helm-test-"}}
    name = api("POST", body=head | {"spec": spec})["metadata"]["name"]
    deadline = time.monotonic() + SECONDS
    try:
        while "termination" not in (status := api("GET", name).get("status", {})) and time.monotonic() < deadline:
            time.sleep(0.5)
    finally:
        api("DELETE", name)
    print(json.dumps(status, indent=2))
    if status.get("termination", {}).get("reason") == "Rejected":
        print("The test needs a queue that serves this namespace, lists no models, and allows any host.")
    return int(status.get("answer") != ANSWER)


sys.exit(main())
