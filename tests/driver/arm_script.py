"""A user's script with default signal handling: `arm_script.py BENCH_AS_JSON`. It holds an arm, and prints a line."""

import json
import signal
import sys

from servo_rl.bench.file import parse_bench
from servo_rl.driver.servo import ServoBackend
from servo_rl.env.backends import closing
from servo_rl.event_bus import EventBus

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job inherits it as ignored
with closing(ServoBackend(parse_bench(json.loads(sys.argv[1])), "position", EventBus())) as backend:
    backend.reset()
    for step in range(10_000):
        backend.step([[0.0, 0.3, -0.2, 0.5, 0.0, 0.0]])
        if step == 50:
            print(
                "lifted", [name for name in ("torch", "numba", "mujoco", "pybullet") if name in sys.modules], flush=True
            )
