"""Makes the files that could drift from the code: `python -m generate`."""

from pathlib import Path

ROOT = Path(__file__).parent.parent
CHART = ROOT / "charts" / "agentrun"
