"""Builds the two images from the work tree, and puts them on the worker. An image's tag is a digest of its inputs."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from devcluster import nodes, offline
from devcluster.host import ROOT, STATE, WORKER, Argument, files_under, fingerprint, inside, say

RUNNER_IMAGE_FILE = STATE / "runner-image"  # the demo and the tests run their servers in this image
SHARED_INPUTS = ("LICENSE", "constraints.txt", "pyproject.toml", "crds/agentrun_api")
INPUTS = {
    "operator": ("operator/agentrun_operator", "journal/agentrun_journal"),
    "runner": ("runner/agentrun_runner",),
}


@dataclass(frozen=True)
class Image:
    repository: str
    tag: str

    def __str__(self) -> str:
        return f"{self.repository}:{self.tag}"


def build(part: str, options: list[Argument]) -> Image:
    """The image of this part, as the work tree stands."""
    with tempfile.TemporaryDirectory() as scratch:
        context = Path(scratch)
        _copy_inputs(part, context)
        image = Image(f"localhost/agentrun-{part}", fingerprint(context, base=context))
        if not inside(nodes.containers(), "images", "--quiet", str(image)):
            say(f"Building {image}")
            dockerfile = context / part / "Dockerfile"
            inside(nodes.containers(), "build", "--file", dockerfile, "--tag", str(image), *options, context)
    return image


def load(image: Image) -> None:
    """Only the worker runs pods, so only it gets the image."""
    listing = inside(nodes.containers(), "exec", WORKER, "ctr", "--namespace=k8s.io", "images", "list", "--quiet")
    if str(image) not in listing.split():
        say(f"Loading {image}")
        with tempfile.TemporaryDirectory() as scratch:
            archive = Path(scratch, "image.tar")
            inside(nodes.containers(), "save", "--output", archive, str(image))
            inside("kind", "load", "image-archive", "--nodes", WORKER, archive)


def build_options() -> list[Argument]:
    if nodes.engine() != "sandbox":
        return []
    base, wheels = offline.base_image(), offline.wheels()
    return [f"--build-arg=BASE_IMAGE={base}", "--build-arg=PIP_NO_INDEX=1", f"--build-context=wheels={wheels}"]


def _copy_inputs(part: str, context: Path) -> None:
    """The build reads a copy, so that an edit made meanwhile cannot end up under the wrong tag."""
    inputs = (*SHARED_INPUTS, *INPUTS[part], f"{part}/Dockerfile", f"{part}/requirements.txt")
    for file in files_under(ROOT / name for name in inputs):
        copy = context / file.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
