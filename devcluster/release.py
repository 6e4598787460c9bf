"""Installs the chart, with images built from the work tree."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from devcluster import images, nodes
from devcluster.host import ROOT, inside, say

NAME = "agentrun"
NAMESPACE = "agentrun-system"
IMAGE_VALUES = {"operator": "image", "runner": "runner.image"}


def up(helm_arguments: Sequence[str]) -> None:
    nodes.start_engine()
    with ThreadPoolExecutor() as pool:
        creation = pool.submit(nodes.create)
        built = provide_images(creation)
    _install(built, helm_arguments)


def deploy(helm_arguments: Sequence[str]) -> None:
    _install(provide_images(), helm_arguments)


def provide_images(cluster: Future[None] | None = None) -> dict[str, images.Image]:
    """Build both images side by side, and load each once the cluster, if one is being created, is ready."""
    options = images.build_options()

    def provide(part: str) -> images.Image:
        image = images.build(part, options)
        if cluster:
            cluster.result()
        images.load(image)
        return image

    with ThreadPoolExecutor() as pool:
        built = dict(zip(IMAGE_VALUES, pool.map(provide, IMAGE_VALUES), strict=True))
    images.RUNNER_IMAGE_FILE.write_text(str(built["runner"]))
    return built


def _install(built: dict[str, images.Image], helm_arguments: Sequence[str]) -> None:
    say("Installing the chart")
    values = [
        f"--set-string={key}.repository={built[part].repository},{key}.tag={built[part].tag}"
        for part, key in IMAGE_VALUES.items()
    ]
    inside(
        *("helm", "upgrade", "--install", NAME, ROOT / "charts" / "agentrun", "--namespace", NAMESPACE),
        # A test that scaled the operator has taken over that field.
        *("--create-namespace", "--force-conflicts", "--wait", "--timeout=4m", "--history-max=3"),
        *values,
        *helm_arguments,
    )
