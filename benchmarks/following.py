"""`track` on goals as they really come: by the true shaft against the true target, on mocks with imperfections.

Each policy is from a default `transfer`. The streams share no code with training's. The first rows are the README's.
"""

import math
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import chain, cycle
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

import numpy as np

import servo_rl
from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.emulator.pty import serving
from servo_rl.env.backends import BackendFactory
from servo_rl.env.tuned_gains import tuned_gains
from servo_rl.servos.models import Gains
from servo_rl.servos.registers import Reg
from servo_rl.tasks.targets import followable
from servo_rl.tasks.track import Track, with_goals
from servo_rl.workflows.transfer import TransferRequest, transfer
from tests import goal_streams as streams
from tests.commands import BENCH, SERVO_RL
from tests.following import course, with_linear_law, with_policy, with_stock
from tests.goal_streams import Sensor
from tests.policies import linear_policy
from tests.random_benches import draw_case, true_bus
from tests.workflows.transfer_runs import true_servos

SEED, STREAMS, SECONDS = 700, 4, 12.0
COSTLY_RATE_HZ = 100  # a mock that is quicker gets half as many streams
RANDOM_BENCHES = range(300_000, 300_008)
HAND_TUNED = Gains(4000, 0, 1000)  # of an XL330. Where these beat the gains that were found, they count
NOISY_RATES_HZ, NOISE_DEG = (15, 30), 0.5
PAN = BENCH.replace("60", "80").replace("0.08", "0.09").replace("0.10", "0.03").replace("true", "false")
STDIN_RATES_HZ, STDIN_JUMPS, STDIN_HOLD_S = (2, 15, 60, 1000), 10, 1.0


def _noisy(**faults):
    """Draws sensors that take turns at the rates."""
    rates_hz = cycle(NOISY_RATES_HZ)
    return lambda _: Sensor(next(rates_hz), NOISE_DEG, **faults)


class Figures(NamedTuple):
    """What every rig is measured for."""

    clean_deg: tuple[float, ...]  # the policy's error, the tuned gains' and the factory gains'
    noisy_deg: tuple[float, ...]  # the same, and then the linear law's
    still_travel_deg_s: float
    torque_s: float
    training_s: float


class Rig:
    """A mock, and what `transfer` made of it."""

    def __init__(self, bench, bus, seed):
        with tempfile.TemporaryDirectory() as out:
            servo = BackendFactory("mock", mock_bus=bus)
            result = transfer(TransferRequest("track", bench, seed=seed, out=Path(out)), servo)
        self.bus, self.bench, self.policy, self.rng = bus, result.bench, result.policy, np.random.default_rng(seed)
        seconds = float(bus.stats.torque_s.max()), result.curve[-1].seconds
        self.gains = [tuned_gains(with_goals(Track(self.bench), "camera"), self.bench)]
        if all(joint.model.name == "XL330-M288" for joint in bench.joints):
            self.gains.append([HAND_TUNED] * len(bench.joints))
        reach_rad, pace_rad_s = followable(self.bench, Track.goal_fraction)
        self.reach_deg = min(28.0, math.degrees(reach_rad.min()))
        self.pace = min(1.0, math.degrees(pace_rad_s.min()) / (6 * self.reach_deg))  # slower for a slow bench
        self.in_step = Sensor(bench.rate_hz, in_step=True)
        clean_deg = self.errors_deg(self.waves, self.in_step, "tuned", "stock")
        noisy_deg = self.errors_deg(self.waves, _noisy(), "tuned", "stock", "law")
        still = self.courses(lambda rng, _: streams.still(rng, self.reach_deg), _noisy())
        self.figures = Figures(clean_deg, noisy_deg, self.mean(with_policy, still, self.policy).travel_deg_s, *seconds)
        print(seed, bench.joints[0].model.name, result.stopped, *np.hstack(self.figures).round(2), file=sys.stderr)

    def waves(self, rng, _half_range_deg):
        return streams.waves(rng, self.reach_deg, self.pace)

    def courses(self, draw_target, sensor):
        """`sensor` may be a function that draws one."""
        count = STREAMS if self.bench.rate_hz <= COSTLY_RATE_HZ else STREAMS // 2
        sensors = (sensor(self.rng) if callable(sensor) else sensor for _ in range(count))
        return [course(self.bench, self.rng, draw_target, each, SECONDS) for each in sensors]

    def mean(self, follow, courses, *more):
        """A `Followed` of the means."""
        runs = [follow(self.bus, self.bench, each, *more) for each in courses]
        return type(runs[0])(*np.mean(runs, axis=0))

    def errors_deg(self, draw_target, sensor, *rivals):
        """The policy's, and then each rival's."""
        courses = self.courses(draw_target, sensor)
        ways = {
            "stock": lambda: self.mean(with_stock, courses).error_deg,
            "tuned": lambda: min(self.mean(with_stock, courses, gains).error_deg for gains in self.gains),
            "law": lambda: self.mean(with_linear_law, courses).error_deg,
        }
        return self.mean(with_policy, courses, self.policy).error_deg, *(ways[name]() for name in rivals)


def _share_row(what, ours_deg, rival, theirs_deg, most=None):
    measured = f"{ours_deg:.2f}° against {theirs_deg:.2f}° with {rival}: {ours_deg / theirs_deg:.2f}"
    return Row(what, measured, f"at most {most:.2g}", ours_deg <= most * theirs_deg) if most else Row(what, measured)


def _spread_row(what, values, most=None, unit=""):
    measured = f"median {median(values):.2f}{unit}, from {min(values):.2f} to {max(values):.2f}"
    return (
        Row(what, measured, f"a median of at most {most:.2g}", median(values) <= most) if most else Row(what, measured)
    )


def _headline_rows(rigs):
    """Over all the rigs, whose loads and gains differ too much for their degrees to be averaged."""
    clean, noisy = (np.array([getattr(rig, name) for rig in rigs]).T for name in ("clean_deg", "noisy_deg"))
    return [
        _spread_row(
            f"On {len(rigs)} rigs, the policy's error over tuned gains': clean goals", clean[0] / clean[1], 1 / 3
        ),
        _spread_row("... noisy goals", noisy[0] / noisy[1], 0.6),
        _spread_row("Factory gains' error over the policy's: clean goals", clean[2] / clean[0], unit="×"),
        _spread_row("... noisy goals", noisy[2] / noisy[0], unit="×"),
        _spread_row("The policy's error over the filter and linear law's: noisy goals", noisy[0] / noisy[3], 1.0),
        _spread_row("Travel with a still, noisy goal", [rig.still_travel_deg_s for rig in rigs], 1.0, "°/s"),
        _spread_row("Training", [rig.training_s for rig in rigs], 10, " s"),
        Row(
            "`transfer track` under torque",
            f"median {median(rig.torque_s for rig in rigs):.0f} s, at most {max(rig.torque_s for rig in rigs):.0f}",
            "at most 60 s",
            all(rig.torque_s <= 60 for rig in rigs),
        ),
    ]


def _rig_rows(name, rig):
    limit_deg_s = math.degrees(rig.bench.max_speed_rad_s.max())
    clean_deg, noisy_deg, *_ = rig.figures
    rows = [
        _share_row(f"{name}: clean waves", clean_deg[0], "tuned gains", clean_deg[1], 1 / 3),
        _share_row("... noisy waves", noisy_deg[0], "tuned gains", noisy_deg[1], 0.6),
    ]
    for rate_hz in NOISY_RATES_HZ:
        ours, tuned, law = rig.errors_deg(lambda *_: streams.two_sines, Sensor(rate_hz, NOISE_DEG), "tuned", "law")
        rows.append(_share_row(f"... two sines, noisy, at {rate_hz} Hz", ours, "tuned gains", tuned, 0.6))
        rows.append(_share_row("... the same", ours, "the filter and linear law", law, 1.0))
    for path, draw_target in (("waves", rig.waves), ("moves with rests", lambda rng, _: streams.reaches(rng))):
        ours, tuned = rig.errors_deg(draw_target, streams.any_camera, "tuned")
        rows.append(_share_row(f"... {path} through random cameras", ours, "tuned gains", tuned))
    for what, draw_target, sensor in (
        ("steps", lambda rng, _: streams.steps(rng), rig.in_step),
        ("noisy steps", lambda rng, _: streams.steps(rng), _noisy()),
        ("a sine beyond the speed limit", lambda rng, _: streams.too_fast(rng, limit_deg_s), rig.in_step),
    ):
        ours, stock = rig.errors_deg(draw_target, sensor, "stock")
        rows.append(_share_row(f"... {what}", ours, "factory gains", stock, 1.0))
    misled = rig.mean(with_policy, rig.courses(rig.waves, _noisy(false_share=0.1)), rig.policy)
    what, ratio = (
        "... travel over the target's, with 10% false detections",
        misled.travel_deg_s / misled.target_travel_deg_s,
    )
    return [*rows, Row(what, f"{ratio:.2f}×", "at most 1.3×", ratio <= 1.3)]


def _stdin_delays_s(rate_hz):
    """From the first line with a new goal until the servo's Goal Position moves."""
    bus, delays_s = EmulatedBus.from_bench(builtin_bench(), latency_s=0.001, imperfections=REALISTIC), []
    bus.advance(0.01)  # compiles the physics
    with tempfile.TemporaryDirectory() as folder, serving(bus) as port:
        policy, bench, (servo,) = Path(folder, "track.safetensors"), Path(folder, "bench.toml"), bus.servos
        linear_policy("track").save(policy)
        bench.write_text(BENCH)
        command = [*SERVO_RL, "run", policy, "--bench", bench, "--port", port, "--goal", "-"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0, **quiet) as run:
            while not servo.torque_on and run.poll() is None:
                time.sleep(0.1)
            for jump in range(STDIN_JUMPS + 1):
                before, began_s, lines, delay_s = servo[Reg.GOAL_POSITION], time.monotonic(), 0, math.inf
                while (now_s := time.monotonic() - began_s) < STDIN_HOLD_S + 0.007 * jump:  # at every phase
                    if now_s * rate_hz >= lines:
                        lines += bool(run.stdin.write(b"%d\n" % (10 * (-1) ** jump)))
                    if servo[Reg.GOAL_POSITION] != before:
                        delay_s = min(delay_s, now_s)
                    time.sleep(0.0005)
                delays_s.append(delay_s)
            run.terminate()
    return delays_s[1:]


def _stdin_rows():
    rows = []
    for rate_hz in STDIN_RATES_HZ:
        periods = [delay_s * builtin_bench().rate_hz for delay_s in _stdin_delays_s(rate_hz)]
        measured = f"mean {fmean(periods):.2f} periods, worst {max(periods):.2f}"
        rows.append(Row(f"A line on stdin reaches the servo, at {rate_hz} lines/s", measured, "2", max(periods) <= 2))
    return rows


def _named_benches():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pan.toml").write_text(PAN)
        files = Path(folder, "pan.toml"), Path(__file__).parents[1] / "hardware/xl330_pan_tilt.toml"
        pan, head = (replace(servo_rl.load_bench(file), path=None) for file in files)
    return {"An XL330 turning 90 g": pan, "The built-in lever": builtin_bench(), "The pan-tilt head": head}


def _on_rig(name_or_seed) -> tuple[Figures, list[Row]]:
    """A named rig also has rows of its own."""
    if bench := _named_benches().get(name_or_seed):
        rig = Rig(bench, true_servos(bench, SEED), SEED)
        return rig.figures, _rig_rows(name_or_seed, rig)
    case = draw_case(name_or_seed, ordinary=True, controls=["position"])
    return Rig(case.bench, true_bus(case, name_or_seed), name_or_seed).figures, []


def measure() -> list[Row]:
    figures, own_rows = zip(*in_parallel(_on_rig, [*_named_benches(), *RANDOM_BENCHES]), strict=True)
    return [*_headline_rows(figures), *chain(*own_rows), *_stdin_rows()]
