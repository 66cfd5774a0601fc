"""Run the benchmarks that are named, or else all that need nothing from outside."""

import subprocess
import sys

USUAL = [
    "speed",
    "speculation",
    "waste",
    "savings",
    "rules",
    "loops.speed",
    "actions.phrases",
    "actions.savings",
    "grammars",
    "gateway",
    "isolation",
    "soak",
    "tenfold",
    "actions.tenfold",
    "files",
]

missed = []
for name in sys.argv[1:] or USUAL:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        missed.append(name)
sys.exit(f"A target was missed in: {', '.join(missed)}" if missed else 0)
