"""python -m generate: rewrites each generated file that is out of date, and prints its name."""

from generate import ROOT
from generate.files import stale

for path, text in stale().items():
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    print(path.relative_to(ROOT))
