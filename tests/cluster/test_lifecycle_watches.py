"""The operator's watches against the real API server, through a relay that can go silent."""

import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

from agentrun_journal.cluster import credentials
from agentrun_operator.kube import Kube
from agentrun_operator.mirror import Mirror
from agentrun_operator.watches import Watches
from cluster import PATIENCE, api, unique

UNRELATED = 50


class Relay:
    """While it is silent, connections stay open and what they carry is lost."""

    def __init__(self, host, port):
        self.target, self.silent = (host, port), False

    async def serve(self, reader, writer):
        server_reader, server_writer = await asyncio.open_connection(*self.target)
        await asyncio.gather(self.carry(reader, server_writer), self.carry(server_reader, writer))

    async def carry(self, reader, writer):
        cut = False
        with suppress(OSError):
            while data := await reader.read(65536):
                cut |= self.silent
                if not cut:
                    writer.write(data)
        if not cut:
            writer.close()


async def until(holds):
    async with asyncio.timeout(PATIENCE):
        while not holds():
            await asyncio.sleep(0.05)


async def test_a_silent_watch_shows_in_liveness_and_recovers_and_unrelated_pods_never_arrive(namespace):
    label, configuration = unique("watched"), await credentials()
    server = urlsplit(configuration.host)
    relay = Relay(server.hostname, server.port)
    listener = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
    configuration.host = f"https://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    configuration.tls_server_name = server.hostname
    kube, pods = Kube(configuration), Mirror("", "v1", "pods", lambda *_: None, label)
    watches = Watches(kube, [pods], [], seconds=2)

    def create(name, **labels):
        spec = {"containers": [{"name": "c", "image": "none"}], "schedulerName": "nobody"}
        api(f"{namespace.core}/pods", "POST", {"metadata": {"name": name, "labels": labels}, "spec": spec})

    def names():
        return {pod["metadata"]["name"] for pod in pods.objects.values()}

    await until(lambda: api(f"{namespace.core}/serviceaccounts/default"))
    create("before", **{label: "yes"})
    running = asyncio.create_task(watches.run())
    try:
        await asyncio.wait_for(watches.listed(), PATIENCE)
        assert names() == {"before"}
        await asyncio.to_thread(lambda: [create(f"unrelated-{index}") for index in range(UNRELATED)])
        await watches.relist(pods)
        assert names() == {"before"}

        relay.silent = True
        api(f"{namespace.core}/pods/before", "DELETE")
        create("during", **{label: "yes"})
        await until(lambda: watches.silent == ["pods"])
        assert names() == {"before"}

        relay.silent = False
        await until(lambda: names() == {"during"} and not watches.silent)
    finally:
        running.cancel()
        await asyncio.wait([running])
        await kube.close()
        listener.close()
