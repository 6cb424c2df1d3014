"""`python -m benchmarks [TOPIC]...` prints the tables of docs/performance.md. Run it on an idle machine."""

import argparse
import os
import pkgutil
import sys
import tempfile
import time
import traceback
from pathlib import Path

from benchmarks.processes import measured_apart
from benchmarks.table import markdown, misses, with_table

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs/performance.md"
TOPICS = [
    module.name
    for module in pkgutil.iter_modules([str(FOLDER)])
    if not module.ispkg and module.name not in ("__main__", "processes", "table")
]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", epilog="It exits with 1 if a figure misses its target.")
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"The default is all: {', '.join(TOPICS)}.")
    parser.add_argument("--write", action="store_true", help="Also put each table into docs/performance.md.")
    options = parser.parse_args()
    if unknown := set(options.topics) - set(TOPICS):
        parser.error(f"There is no topic {', '.join(sorted(unknown))}. Choose from {', '.join(TOPICS)}.")
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    missed = []
    with tempfile.TemporaryDirectory() as home:
        os.environ["SERVO_RL_HOME"] = home  # emulated servos must not spend a real one's budget
        for topic in options.topics or TOPICS:
            started_s = time.monotonic()
            try:
                rows = measured_apart(topic)
            except Exception as error:  # the other topics are still worth their time
                traceback.print_exc()
                missed.append(f"{topic}: it failed with {error!r}")
                continue
            print(f"### {topic}, in {time.monotonic() - started_s:.0f} s\n\n{markdown(rows)}\n", flush=True)
            if options.write:
                PAGE.write_text(with_table(PAGE.read_text("utf-8"), topic, markdown(rows)), "utf-8")
            missed += [f"{topic}: {miss}" for miss in misses(rows)]
    print("\n".join(["### Targets missed\n", *(f"- {miss}" for miss in missed)]) if missed else "Every target is met.")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
