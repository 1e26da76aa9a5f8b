"""Fuzz one parser with libFuzzer. Usage: fuzz.py TARGET [libFuzzer flags]"""

import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["cortexfs"]):
    from soak.targets import SEEDS, TARGETS

corpus = Path("build/fuzz", sys.argv[1])
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(SEEDS):
    (corpus / f"seed{number}").write_bytes(seed)
atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], TARGETS[sys.argv[1]])
atheris.Fuzz()
