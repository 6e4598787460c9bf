"""`agentrun-runner`: the entry point of a run's pod."""

import gc
import os
import sys


def main() -> None:
    # Importing makes many objects and no garbage, so the collector is kept from walking them, then and later.
    gc.disable()
    import asyncio

    from agentrun_runner.pod import serve

    gc.freeze()
    gc.enable()
    status = asyncio.new_event_loop().run_until_complete(serve(os.environ))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # the pod holds its quota until it has gone, and a tool's thread may never end
