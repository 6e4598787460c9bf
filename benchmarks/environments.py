"""Virtual environments for other projects' code, kept apart so that their pins never meet ours.

`python -m benchmarks.environments NAME` builds one from requirements/NAME.txt, and prints its interpreter.
"""

import fcntl
import subprocess
import sys
from pathlib import Path
from typing import Final

REQUIREMENTS: Final = Path(__file__).with_name("requirements")
NO_TELEMETRY: Final = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
}
"""Environment variables for every program that runs in one of them."""


def python_of(name: str) -> Path:
    """The environment's interpreter. It is built on first use, and again when its pins change."""
    pins, folder = REQUIREMENTS / f"{name}.txt", Path(sys.prefix, "environments", name)
    python, installed = folder / "bin" / "python", folder / "installed.txt"
    with pins.open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not installed.exists() or installed.read_text() != pins.read_text():
            _uv("venv", "--clear", "--python", sys.executable, folder)
            _uv("pip", "sync", "--compile-bytecode", "--python", python, pins)
            installed.write_text(pins.read_text())
    return python


def _uv(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    print(python_of(sys.argv[1]))
