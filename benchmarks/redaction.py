"""Count what redaction would take out of ordinary code: python benchmarks/redaction.py FOLDER..."""

import sys
import time
from pathlib import Path

from fusion_pipe.util.redact import redact

paths = [path for folder in sys.argv[1:] for path in sorted(Path(folder).rglob("*.py"))]
lines = size = hits = seconds = 0
for path in paths:
    text = path.read_text("utf-8", "replace")
    began = time.perf_counter()
    redacted, found = redact(text, [])
    seconds += time.perf_counter() - began
    lines, size, hits = lines + text.count("\n"), size + len(text), hits + found
    for line in sorted(set(redacted.splitlines()) - set(text.splitlines())) if found else ():
        print(f"{path.name}: {line.strip()[:150]}")
print(f"{hits} hits in {len(paths):,} files and {lines:,} lines, at {size / seconds / 1e6:.0f} MB/s")
