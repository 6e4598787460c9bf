"""What cluster tests of queues look at."""

from cluster import API_VERSION, api, eventually

GPU = "nvidia.com/gpu"
ONE_GPU = {"resources": {"limits": {GPU: 1}}}


def queue_status(name):
    return api(f"/apis/{API_VERSION}/agentqueues/{name}").get("status", {})


def live_pods(namespace):
    return [pod for pod in namespace.pods() if pod["status"]["phase"] not in ("Succeeded", "Failed")]


def owners(namespace):
    return {pod["metadata"]["ownerReferences"][0]["name"] for pod in live_pods(namespace)}


def waits_for(run, reason):
    def admitted(status):
        return next((one for one in status.get("conditions", ()) if one["type"] == "Admitted"), {})

    return admitted(run.until(lambda status: admitted(status).get("reason") == reason, reason))["message"]


def ready_queue(namespace, **spec):
    """A queue for the namespace, once the operator has seen it."""
    name = namespace.queue(**spec)
    eventually(lambda: queue_status(name), f"queue {name}")
    return name
