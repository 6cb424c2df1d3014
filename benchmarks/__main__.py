"""`python -m benchmarks [TOPIC]...` prints the tables of docs/performance.md. Run it on an idle machine."""

import importlib
import os
import pkgutil
import sys
import tempfile
from pathlib import Path

from benchmarks.table import markdown


def main() -> int:
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    folder = Path(__file__).parent
    modules = [module.name for module in pkgutil.iter_modules([str(folder)]) if not module.ispkg]
    topics = sys.argv[1:] or [name for name in modules if name not in ("__main__", "table")]
    all_met = True
    with tempfile.TemporaryDirectory() as home:
        os.environ["SERVO_RL_HOME"] = home  # emulated servos must not spend a real one's budget
        for topic in topics:
            rows = importlib.import_module(f"benchmarks.{topic}").measure()
            print(f"### {topic}\n\n{markdown(rows)}\n", flush=True)
            all_met &= all(row.met is None or row.met for row in rows)
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main())
