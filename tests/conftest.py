"""What holds for every test."""

from pathlib import Path

import pytest

pytest.register_assert_rewrite("cluster", "stage", "status_check")


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).with_name("cluster")):
            item.add_marker(pytest.mark.cluster)
