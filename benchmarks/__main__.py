"""`python -m benchmarks [NAME...] [--json]`: runs benchmarks, and prints each one's figures and ratios."""

import argparse
import importlib
import json
from collections.abc import Mapping

NAMES = ("runner", "gateway", "journal", "cli", "operator", "scale", "start")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description="With no name, every benchmark runs.")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--json", action="store_true", help="print each result as one line of JSON")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"no benchmark is named {', '.join(sorted(unknown))}")
    for name in options.names or NAMES:
        result = importlib.import_module(f"benchmarks.{name}").measure()
        print(json.dumps(result) if options.json else "\n".join(_lines({name: result})), flush=True)


def _lines(result: Mapping[str, object], indent: str = "") -> list[str]:
    lines = []
    for key, value in result.items():
        if isinstance(value, dict) and any(isinstance(item, dict) for item in value.values()):
            lines += [f"{indent}{key}", *_lines(value, f"{indent}  ")]
        elif isinstance(value, dict):
            lines.append(f"{indent}{key:<20} " + "  ".join(f"{name} {_shown(item)}" for name, item in value.items()))
        else:
            lines.append(f"{indent}{key:<20} {_shown(value)}")
    return lines


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


if __name__ == "__main__":
    main()
