"""Wall time of every command and Python entry point, on a small and a large input, start-up included."""

import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.table import Row
from servo_rl.bench.file import load_bench
from servo_rl.bench.lerobot import write_lerobot
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.emulator.lerobot import lerobot_calibration
from servo_rl.emulator.pty import serving
from servo_rl.env.backends import closing, open_backend
from tests.sensor_rigs import pendulum_file
from tests.sysid.rigs import write_data_set

ROOT = Path(__file__).parents[1]
SERVO_RL = [sys.executable, "-m", "servo_rl"]
BENCHES = {"bench.toml": "xl330_lever.toml", "arm.toml": "xl330_arm.toml", "so101.toml": "so101.toml"}
MOCK, SO101 = "--bench bench.toml --backend mock", "--bench so101.toml"
MOST_FAILING_S = 20
UNSOLVABLE = """
from servo_rl.tasks import Reach, Settle

class Move(Reach):
    def succeeded(self, misses, stock_misses):
        return misses[0] < 0.002

class Hold(Settle):
    allowed_miss = 1e-4
"""

# What is timed, its small and its large input, and the two commands. Later rows use what earlier ones made.
COMMANDS = [
    ("`train`", "`track`; `arm` on the SO-101", "train track --out track", f"train arm {SO101} --out arm"),
    (
        "`train` on the mock",
        "`reach`; 1,000 steps of `settle`",
        f"train reach {MOCK} --out reach",
        f"train settle {MOCK} --control pwm --steps 1000 --out settle",
    ),
    ("`tune reach`", "1 trial; 5", "tune reach --trials 1 --out a.toml", "tune reach --trials 5 --out b.toml"),
    ("`eval`", "10 episodes; 50,000", "eval track --episodes 10", "eval track --episodes 50000"),
    *(
        (f"`eval {flags}`", "10 episodes; 1,000", *(f"eval track {flags} --episodes {n}" for n in (10, 1000)))
        for flags in ("--goals camera", "--backend mujoco", "--backend bullet")
    ),
    ("`eval` of the SO-101", "10 episodes; 2,000", "eval arm --episodes 10", "eval arm --episodes 2000"),
    ("`run` on the mock", "1 s; 10 min", f"run track {MOCK} --seconds 1", f"run track {MOCK} --seconds 600"),
    (
        "`run --point` on a mock SO-101",
        "1 s; 1 min",
        *(f"run arm {SO101} --backend mock --point 0.25,0,0.15 --seconds {n}" for n in (1, 60)),
    ),
    (
        "`transfer` on the mock",
        "`reach`; `arm` on the SO-101",
        f"transfer reach {MOCK} --out small",
        f"transfer arm {SO101} --backend mock --out large",
    ),
    ("`fit`", "1 log; 100", "fit small/logs/000000.json --out a.json", "fit many --out b.json"),
    ("`replay`", "1 log; 100", "replay b.json small/logs/000000.json", "replay b.json many"),
    (
        "`fit` of an SO-101 to a LeRobot data set",
        "30 s; 30 min",
        *(f"fit {name} {SO101} --out {name}.json" for name in ("short", "long")),
    ),
    ("... `replay`", "30 s; 30 min", *(f"replay long.json {name} {SO101}" for name in ("short", "long"))),
    (
        "`export --to onnx`",
        "`track`; the SO-101's `arm`",
        *(f"export {name} --to onnx --out {name}.onnx" for name in ("track", "arm")),
    ),
    (
        "`export` of a twin",
        "a servo's to BAM; the SO-101's to MJCF",
        "export b.json --to bam --out bam.json",
        f"export long.json {SO101} --to mjcf --out so101.xml",
    ),
    ("`report`", "1 run; 6", "report small", "report small large track arm reach settle"),
    ("`watch` of a finished run", "`train`; `transfer`", "watch track", "watch large"),
    ("`identify` on the mock", "1 servo; the SO-101", f"identify {MOCK}", f"identify {SO101} --backend mock"),
    (
        "With a sensor, on the mock",
        "`identify`; `transfer furuta`",
        "identify --bench pendulum/bench.toml --backend mock",
        "transfer furuta --backend mock --out furuta",
    ),
    ("`wear`", "1 servo; 6", "wear --bench bench.toml", f"wear {SO101}"),
]

ENV_LOOP = """
policy = servo_rl.load_policy("%s")
with gymnasium.make(%s, policy=policy) as env:
    for episode in range(n // 100):
        observation, _ = env.reset(seed=episode)
        for step in range(100):
            observation = env.step(policy(observation))[0]
"""
CONTROLLER_LOOP = """
controller = servo_rl.load_policy("%s").controller()
for _ in range(n):
    controller(*%s)
"""
MOVING_POINT = """
with gymnasium.make("ServoArm-v0", bench="so101.toml") as env:
    env.reset(seed=0)
    for step in range(n):
        env.unwrapped.set_goal(goal_m=[0.25, step % 100 / 1000, 0.15])
        env.step(0 * env.action_space.low)
"""
VECTOR_LOOP = """
envs = gymnasium.make_vec("ServoTrack-v0", n)
envs.reset(seed=0)
for _ in range(100):
    envs.step(0 * envs.action_space.low)
"""
FROM_SB3 = """
from stable_baselines3 import PPO
env = gymnasium.make("ServoTrack-v0")
servo_rl.Policy.from_sb3(PPO("MlpPolicy", env, policy_kwargs={"net_arch": [n, n]}), env).save(f"sb3-{n}.safetensors")
"""
WORKFLOW = """
bench = servo_rl.identify(servo_rl.load_bench("arm.toml"), backend="mock").bench
run = servo_rl.train("settle", bench=bench, seed=0)
run.plot().save("curve.png")
servo_rl.evaluate(run.policy, bench=bench, backend="mock", episodes=n)
"""
# What is timed, what `n` counts, its small and its large value, and the program.
PROGRAMS = [
    *(
        (f"The env on `{name}`", "steps", 100, 10_000, ENV_LOOP % ("track", f'"ServoTrack-v0", backend="{name}"'))
        for name in ("fast", "mujoco", "bullet", "mock")
    ),
    ("The SO-101's env", "steps", 100, 5000, ENV_LOOP % ("arm", '"ServoArm-v0", bench="so101.toml"')),
    ("... with `set_goal(goal_m=...)` at every step", "steps", 10, 1000, MOVING_POINT),
    ("`make_vec`, for 100 steps", "envs", 16, 16_384, VECTOR_LOOP),
    ("`policy.controller()`", "steps", 100, 20_000, CONTROLLER_LOOP % ("track", "(0.0, 0.0, 10.0)")),
    ("... of the SO-101", "steps", 100, 5000, CONTROLLER_LOOP % ("arm", "[[0.0] * 6, [0.0] * 6, [10.0] * 5]")),
    ("`Policy.from_sb3`", "units in each layer", 16, 1024, FROM_SB3),
    ("`identify`, `train`, `plot` and `evaluate` in Python", "episodes", 2, 50, WORKFLOW),
]


def _seconds(command: list[str]) -> float:
    started_s = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, f"{shlex.join(command)}\n{done.stderr}"
    return time.perf_counter() - started_s


def _command_s(line: str) -> float:
    if " many" in line and not Path("many").exists():
        Path("many").mkdir()
        for number in range(100):
            shutil.copy("small/logs/000000.json", f"many/{number}.json")
    return _seconds([*SERVO_RL, *line.split()])


def _program_s(program: str, count: int) -> float:
    return _seconds([sys.executable, "-c", f"import gymnasium, servo_rl\nn = {count}\n{program}"])


def _write_inputs() -> None:
    """The data sets hold half a minute of a simulated SO-101's motion, once and 60 times."""
    for name, example in BENCHES.items():
        shutil.copy(ROOT / "hardware" / example, name)
    Path("unsolvable.py").write_text(UNSOLVABLE)
    Path("pendulum").mkdir()
    pendulum_file(Path("pendulum"))
    bench = load_bench("so101.toml")
    time_s = np.arange(0, 30, bench.period_s)
    requests_rad = 0.5 * np.sin(np.outer(time_s, np.linspace(0.7, 1.9, len(bench.joints))))
    with closing(open_backend("fast", bench, "position")) as backend:
        readings = [backend.reset(requests_rad[:1]), *(backend.step(each[None]) for each in requests_rad)]
    goals_rad, angles_rad = (
        np.vstack([each.command.setpoint for each in readings[1:]]),
        np.vstack([each.angle_rad for each in readings[:-1]]),
    )
    low_rad, high_rad = bench.ranges_rad[:, -1]
    columns = [  # LeRobot has the gripper in percent
        np.column_stack([np.degrees(each[:, :-1]), 100 * (each[:, -1] - low_rad) / (high_rad - low_rad)])
        for each in (goals_rad, angles_rad)
    ]
    for name, episodes in (("short", 1), ("long", 60)):
        write_data_set(Path(name), [(time_s, *columns)] * episodes)


def _failing_row() -> Row:
    lines = (f"transfer unsolvable.py:{name} {MOCK} --out {name}" for name in ("Move", "Hold"))
    move_s, hold_s = map(_command_s, lines)
    what = "`transfer` on the mock of a task that cannot be solved: like `reach`; like `settle`"
    return Row(what, f"{move_s:.1f} s; {hold_s:.1f} s", f"{MOST_FAILING_S} s", max(move_s, hold_s) <= MOST_FAILING_S)


def _lerobot_row() -> Row:
    bench = load_bench(ROOT / "hardware/so101.toml")
    write_lerobot(Path("lerobot.json"), lerobot_calibration(bench))
    with serving(EmulatedBus.from_bench(bench, imperfections=REALISTIC)) as port:
        seconds = _command_s(f"calibrate --port {port} --robot so101 --from-lerobot lerobot.json --out new.toml")
    return Row("`calibrate --from-lerobot` of an SO-101", f"{seconds:.1f} s")


def _arming_s(bus: EmulatedBus, port: str) -> float:
    started_s = time.perf_counter()
    command = [*SERVO_RL, "run", "track", "--bench", "bench.toml", "--port", port, "--seconds", "0.2"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not bus.servos[0].torque_on:
            assert process.poll() is None, "`run` ended without arming"
            time.sleep(0.005)
        return time.perf_counter() - started_s


def _port_rows() -> list[Row]:
    bench = load_bench("bench.toml")
    with serving(bus := EmulatedBus.from_bench(bench, imperfections=REALISTIC)) as port:
        arming_s = median(_arming_s(bus, port) for _ in range(5))
    with serving(
        EmulatedBus.factory_fresh(bench.joints[0].model, [200], latency_s=0.016, imperfections=REALISTIC)
    ) as port:
        scan_s, all_s = _command_s(f"scan --port {port}"), _command_s(f"scan --port {port} --all")
        calibrate_s = _command_s(f"calibrate --port {port} --range-deg -60 60 --out fresh.toml")
        identify = [*SERVO_RL, "identify", "--bench", "fresh.toml", "--json"]
        found = json.loads(subprocess.run(identify, check=True, capture_output=True).stdout)
    torque_s, error_deg = found["servo_seconds"], found["held_out_mae_deg"]
    return [
        Row("`run`, from its start until torque is on", f"{arming_s:.2f} s", "under 1.5 s", arming_s < 1.5),
        Row("`scan` of a new servo: id 200, 57600 baud, 16 ms adapter", f"{scan_s:.1f} s", "under 10 s", scan_s < 10),
        Row("... `scan --all`; `calibrate --range-deg`", f"{all_s:.1f} s; {calibrate_s:.1f} s"),
        Row("... `identify`, time under torque", f"{torque_s:.1f} s", "at most 30 s", torque_s <= 30),
        Row("... its held-out error", f"{error_deg:.2f}°", "at most 0.5°", error_deg <= 0.5),
    ]


def _rows() -> Iterator[Row]:
    help_s, demo_s = median(_command_s("--help") for _ in range(5)), _command_s("demo")
    yield Row("`servo-rl --help`", f"{help_s:.2f} s", "under 0.3 s", help_s < 0.3)
    yield Row("`demo`", f"{demo_s:.1f} s", "under 60 s", demo_s < 60)
    for what, inputs, small, large in COMMANDS:
        yield Row(f"{what}: {inputs}", f"{_command_s(small):.2f} s; {_command_s(large):.2f} s")
    yield _failing_row()
    for what, unit, small, large, program in PROGRAMS:
        small_s, large_s = _program_s(program, small), _program_s(program, large)
        yield Row(f"{what}: {small} {unit}; {large:,}", f"{small_s:.2f} s; {large_s:.2f} s")
    yield _lerobot_row()
    yield from _port_rows()


def measure() -> list[Row]:
    rows = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        _write_inputs()
        for row in _rows():
            print(row.what, row.measured, file=sys.stderr, flush=True)
            rows.append(row)
    return rows
