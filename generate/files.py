"""Every generated file, and what it should hold."""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from agentrun_api.crd import definitions
from generate import CHART, ROOT, values


def stale() -> dict[Path, str]:
    return {path: text for path, text in _files() if not path.exists() or path.read_text() != text}


def _files() -> Iterator[tuple[Path, str]]:
    for crd in definitions():
        # The round trip parts the objects that are shared, which YAML would write as aliases.
        text = "# Made by `python -m generate`, from crds/agentrun_api.\n" + yaml.safe_dump(
            json.loads(json.dumps(crd)), sort_keys=False, width=120
        )
        for folder in ROOT / "crds", CHART / "files" / "crds":
            yield folder / f"{crd['spec']['names']['plural']}.yaml", text
    yield CHART / "values.schema.json", json.dumps(values.schema(), indent=2) + "\n"
