"""A user's own runner image: FROM the project's, with one `pip install`."""

import os
import zipfile

from cluster import command, runner_image, unique
from devcluster import images
from stage import call, say

PACKAGE = {
    "whoami.py": 'import os\n\ndef whoami() -> str:\n    """Name the user."""\n    return f"uid {os.getuid()}"\n',
    "whoami-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: whoami\nVersion: 1\nRequires-Dist: pydantic\n",
    "whoami-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    "whoami-1.dist-info/entry_points.txt": "[agentrun.tools]\nwhoami = whoami:whoami\n",
    "whoami-1.dist-info/RECORD": "",
}


def test_a_python_tool_installed_on_top_of_the_runner_image_runs_and_not_as_root(tmp_path, namespace, stage):
    with zipfile.ZipFile(tmp_path / "whoami-1-py3-none-any.whl", "w") as wheel:
        for name, text in PACKAGE.items():
            wheel.writestr(name, text)
    (tmp_path / "Dockerfile").write_text(f"FROM {runner_image()}\nCOPY *.whl /\nRUN pip install --no-index /*.whl\n")
    image = images.Image("localhost/runner-with-tools", unique("test"))
    command(os.environ["DEVCLUSTER_CONTAINERS"], "build", "--tag", image, tmp_path)
    images.load(image)

    namespace.queue(allow={"images": [str(image)]})
    script = stage.script(call("whoami"), say("Done."))
    tool = {"name": "whoami", "effect": "ReadOnly", "python": {"name": "whoami"}}
    namespace.submit(script.spec(tools=[tool], pod={"image": str(image)})).ends("Finished")

    assert "uid 65532" in script.record().model_requests[-1]["body"]["messages"][-1]["content"]
