"""`track` on goals as they really come: by the true shaft against the true target, on mocks with imperfections.

Each policy is from a default `transfer`. The streams share no code with training's.
"""

import math
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import fmean, median

import numpy as np

import servo_rl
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
RANDOM_BENCHES = range(300_000, 300_008)
HAND_TUNED = Gains(4000, 0, 1000)  # of an XL330. Where these beat the gains that were found, they count
HAND_TUNED_TEXT = f"P {HAND_TUNED.p} and D {HAND_TUNED.d}"
PAN = BENCH.replace("60", "80").replace("0.08", "0.09").replace("0.10", "0.03").replace("true", "false")
STDIN_RATES_HZ, STDIN_JUMPS, STDIN_HOLD_S = (2, 15, 60, 1000), 10, 1.0


class Rig:
    """A mock, and what `transfer` made of it."""

    def __init__(self, bench, bus, seed):
        with tempfile.TemporaryDirectory() as out:
            servo = BackendFactory("mock", mock_bus=bus)
            result = transfer(TransferRequest("track", bench, seed=seed, out=Path(out)), servo)
        self.bus, self.bench, self.policy, self.rng = bus, result.bench, result.policy, np.random.default_rng(seed)
        self.torque_s, self.training_s = float(bus.stats.torque_s.max()), result.curve[-1].seconds
        self.gains = [tuned_gains(with_goals(Track(self.bench), "camera"), self.bench)]
        if all(joint.model.name == "XL330-M288" for joint in bench.joints):
            self.gains.append([HAND_TUNED] * len(bench.joints))
        reach_rad, pace_rad_s = followable(self.bench, Track.goal_fraction)
        self.reach_deg = min(28.0, math.degrees(reach_rad.min()))
        self.pace = min(1.0, math.degrees(pace_rad_s.min()) / (6 * self.reach_deg))  # slower for a slow bench

    def waves(self, rng, _half_range_deg):
        return streams.waves(rng, self.reach_deg, self.pace)

    def courses(self, draw_target, sensor):
        """`sensor` may be a function that draws one."""
        sensors = (sensor(self.rng) if callable(sensor) else sensor for _ in range(STREAMS))
        return [course(self.bench, self.rng, draw_target, each, SECONDS) for each in sensors]

    def mean(self, follow, courses, *more):
        """A `Followed` of the means."""
        runs = [follow(self.bus, self.bench, each, *more) for each in courses]
        return type(runs[0])(*np.mean(runs, axis=0))

    def errors_deg(self, draw_target, sensor, *rivals):
        """The policy's, and then each rival's."""
        courses = self.courses(draw_target, sensor)
        with_gains = cache(lambda index: self.mean(with_stock, courses, self.gains[index]).error_deg)
        ways = {
            "stock": lambda: self.mean(with_stock, courses).error_deg,
            "tuned": lambda: min(map(with_gains, range(len(self.gains)))),
            "by hand": lambda: with_gains(1),
            "law": lambda: self.mean(with_linear_law, courses).error_deg,
        }
        return self.mean(with_policy, courses, self.policy).error_deg, *(ways[name]() for name in rivals)


def _share_row(what, ours_deg, rival, theirs_deg, most=None):
    measured = f"{ours_deg:.2f}° against {theirs_deg:.2f}° with {rival}: {ours_deg / theirs_deg:.2f}"
    return Row(what, measured, f"at most {most:.2g}", ours_deg <= most * theirs_deg) if most else Row(what, measured)


def _rig_rows(name, rig):
    in_step, limit_deg_s = Sensor(rig.bench.rate_hz, in_step=True), math.degrees(rig.bench.max_speed_rad_s.max())
    rows = [
        Row(f"{name}: training", f"{rig.training_s:.1f} s", "under 10 s", rig.training_s < 10),
        Row("... `transfer track` under torque", f"{rig.torque_s:.1f} s", "at most 60 s", rig.torque_s <= 60),
    ]
    for path, draw_target in (("two sines", lambda *_: streams.two_sines), ("random waves", rig.waves)):
        for rate_hz in (15, 30):
            ours, tuned, hand, law = rig.errors_deg(draw_target, Sensor(rate_hz, 0.5), "tuned", "by hand", "law")
            rows.append(_share_row(f"... {path} at {rate_hz} Hz, 0.5° of noise", ours, "tuned gains", tuned, 0.6))
            rows.append(_share_row("... the same", ours, HAND_TUNED_TEXT, hand))
            rows.append(_share_row("... the same", ours, "the filter and linear law", law, 1.0))
    ours, tuned, hand = rig.errors_deg(rig.waves, in_step, "tuned", "by hand")
    rows.append(_share_row("... clean waves", ours, "tuned gains", tuned, 1 / 3))
    rows.append(_share_row("... the same", ours, HAND_TUNED_TEXT, hand))
    for what, draw_target, sensor in (
        ("steps", lambda rng, _: streams.steps(rng), in_step),
        ("steps at 15 Hz, 0.5° of noise", lambda rng, _: streams.steps(rng), Sensor(15, 0.5)),
        ("a sine beyond the speed limit", lambda rng, _: streams.too_fast(rng, limit_deg_s), in_step),
    ):
        ours, stock = rig.errors_deg(draw_target, sensor, "stock")
        rows.append(_share_row(f"... {what}", ours, "the stock controller", stock, 1.0))
    for rate_hz in (15, 30):
        still = rig.mean(with_policy, rig.courses(lambda rng, _: streams.still(rng), Sensor(rate_hz, 0.5)), rig.policy)
        what, travel = f"... travel with a still goal at {rate_hz} Hz, 0.5° of noise", still.travel_deg_s
        rows.append(Row(what, f"{travel:.2f}°/s", "under 1°/s", travel < 1))
        misled = rig.mean(with_policy, rig.courses(rig.waves, Sensor(rate_hz, 0.5, false_share=0.1)), rig.policy)
        what, ratio = (
            "... over the target's with 10% false detections",
            misled.travel_deg_s / misled.target_travel_deg_s,
        )
        rows.append(Row(what, f"{ratio:.2f}×", "at most 1.3×", ratio <= 1.3))
    for path, draw_target in (("waves", rig.waves), ("moves with rests", lambda rng, _: streams.reaches(rng))):
        ours, tuned, law = rig.errors_deg(draw_target, streams.any_camera, "tuned", "law")
        rows.append(_share_row(f"... {path} through random cameras", ours, "tuned gains", tuned))
        rows.append(_share_row("... the same", ours, "the filter and linear law", law))
    return rows


def _random_bench_rows():
    shares, travels_deg_s = [], []
    for seed in RANDOM_BENCHES:
        case = draw_case(seed, ordinary=True, controls=["position"])
        rig = Rig(case.bench, true_bus(case, seed), seed)
        ours, *rivals = rig.errors_deg(rig.waves, lambda rng: Sensor(rng.choice([15, 30]), 0.5), "tuned", "law")
        shares.append(ours / np.array(rivals))
        still = rig.courses(lambda rng, _, rig=rig: streams.still(rng, rig.reach_deg), Sensor(30, 0.5))
        travels_deg_s.append(rig.mean(with_policy, still, rig.policy).travel_deg_s)
    figures = zip(
        (
            "noisy waves, error over tuned gains'",
            "... over the filter and linear law's",
            "... still goal, travel in °/s",
        ),
        (*np.transpose(shares), travels_deg_s),
        (0.6, 1.0, 1.0),
        strict=True,
    )
    return [
        Row(
            what if what.startswith("...") else f"{len(shares)} random benches: {what}",
            f"median {median(values):.2f}, from {min(values):.2f} to {max(values):.2f}",
            f"median at most {most:g}",
            median(values) <= most,
        )
        for what, values, most in figures
    ]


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


def named_rigs():
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "pan.toml").write_text(PAN)
        files = Path(folder, "pan.toml"), Path(__file__).parents[1] / "hardware/xl330_pan_tilt.toml"
        pan, head = (replace(servo_rl.load_bench(file), path=None) for file in files)
    for name, bench in (
        ("An XL330 turning 90 g", pan),
        ("The built-in lever", builtin_bench()),
        ("Pan-tilt head", head),
    ):
        yield name, Rig(bench, true_servos(bench, SEED), SEED)


def measure() -> list[Row]:
    return [row for each in named_rigs() for row in _rig_rows(*each)] + _random_bench_rows() + _stdin_rows()
