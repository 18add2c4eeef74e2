"""python -m benchmarks [AREA ...]: one table of all figures. Each area runs in a fresh process."""

import subprocess
import sys

AREAS = (
    "headline",
    "live",
    "consumers",
    "sessions",
    "sizes",
    "memory",
    "commands",
    "history",
    "options",
    "functions",
    "actions",
    "stores",
    "reports",
    "collector",
    "engine",
    "web",
    "overview",
)
ROWS = "from benchmarks.{} import rows\nfor row in rows(): print('|', ' | '.join(row), '|', flush=True)"

print("| What | Measured | Target |\n|---|---|---|", flush=True)
for area in sys.argv[1:] or AREAS:
    subprocess.run([sys.executable, "-c", ROWS.format(area)], check=True)
