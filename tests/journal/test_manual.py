"""The manual's lists keep up with the code."""

import re
from pathlib import Path
from typing import get_args

from agentrun_api.events import Fact
from agentrun_journal.settings import ServiceSettings

MANUAL = (Path(__file__).parents[2] / "docs/journal.md").read_text()


def test_it_lists_every_fact():
    table = MANUAL.partition("| `type` |")[2].partition("\n\n")[0]
    listed = {name for cell in re.findall(r"^\|([^|]+)", table, re.M) for name in re.findall(r"`(\w+)`", cell)}
    assert listed == {fact.__name__ for fact in get_args(Fact)}


def test_it_lists_every_setting_with_its_default():
    listed = {name.lower(): cell for name, cell in re.findall(r"^\| `AGENTRUN_(\w+)` \|([^|]*)", MANUAL, re.M)}
    assert listed.keys() == ServiceSettings.model_fields.keys()
    for name, field in ServiceSettings.model_fields.items():
        assert field.is_required() or str(field.default or "") in listed[name]
