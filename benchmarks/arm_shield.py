"""The shield of an arm: contacts under hostile actions, the freedom that it leaves, its endings and its cost.

Contacts are MuJoCo's, on the makers' meshes, which are looked for in SERVO_RL_TEST_DATA.
"""

import os
import sys
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.bench.file import load_bench
from servo_rl.driver.mock import MockBackend
from servo_rl.driver.servo import ServoBackend
from servo_rl.emulator import EmulatedBus
from servo_rl.emulator.pty import serving
from servo_rl.event_bus import EventBus
from servo_rl.mechanism.clearance import lowest_m
from tests import emulated_arm
from tests.arm_attack import attack, draw_poses, go_to
from tests.contacts import MANIPULATOR_FILE, SO101_FILE, Judge, manipulator, random_arm, so101, zero_errors_rad
from tests.sinking_arm import random_moving_arm

STEPS, OTHER_STEPS = 10_000_000, 500_000
EPISODE_STEPS, RIGS_AT_ONCE = 250, 1000
RANDOM_ARMS, POSES, SINKINGS, PARKINGS, TICKS = 10, 1000, 50, 12, 500


def calibrated():
    """7.4 V servos on 5 V, with the limits that `calibrate` gives them."""
    return replace(load_bench(Path(__file__).parents[1] / "hardware/so101.toml"), touched=True)


def contacts(bench, path, steps, seed):
    judge, found, rigs, rng = Judge(path, bench), 0, steps // EPISODE_STEPS, np.random.default_rng(seed)
    for count in np.diff([*range(0, rigs, RIGS_AT_ONCE), rigs]):
        found += judge.touches(attack(bench, count, EPISODE_STEPS, rng) + zero_errors_rad(bench, rng, count)).sum()
    print(f"{steps:,} hostile steps: {found} in contact", file=sys.stderr, flush=True)
    return found


def random_arm_contacts(seed):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "arm.xml"
        return contacts(random_arm(path, seed), path, OTHER_STEPS // RANDOM_ARMS, seed)


def contact_rows(data):
    arms = {
        "12 V, touched": so101(rate_hz=50),
        "12 V, not touched, with one zero 10° off": so101(touched=False),
        "5 V as calibrated, touched": calibrated(),
        "5 V at half effort, touched": so101(model="STS3215", supply_v=5.0, rate_hz=50),
    }
    steps = STEPS // len(arms)
    cases = {f"SO-101 at {name}, {steps:,}": (bench, data / SO101_FILE, steps) for name, bench in arms.items()}
    cases[f"OpenMANIPULATOR-X, {OTHER_STEPS:,}"] = manipulator(data), data / MANIPULATOR_FILE, OTHER_STEPS
    found = dict(zip(cases, in_parallel(contacts, *zip(*cases.values(), strict=True), range(len(cases))), strict=True))
    found[f"{RANDOM_ARMS} random arms, {OTHER_STEPS:,}"] = sum(in_parallel(random_arm_contacts, range(RANDOM_ARMS)))
    return [Row(f"{name} hostile steps", f"{count} in contact", "0", count == 0) for name, count in found.items()]


def freedom_rows(data, rng):
    """The arm starts from its rest pose. Free poses are drawn evenly over the joints' ranges."""
    for name, bench in {"12 V": so101(), "5 V": calibrated()}.items():
        judge, tip_m = Judge(data / SO101_FILE, bench), bench.mechanism.tip_m
        free_rad = draw_poses(bench, rng, POSES, lambda poses_rad, judge=judge: ~judge.touches(poses_rad))
        missed_m = np.linalg.norm(tip_m(go_to(bench, bench.resting_rad, free_rad, 10.0)) - tip_m(free_rad), axis=1)
        share = np.mean(missed_m < 0.01)
        yield Row(f"{name}: free poses whose tip it gets to within 1 cm", f"{share:.0%}", "80%", share >= 0.8)
        drawn_rad = rng.uniform(*bench.ranges_rad, (20 * POSES, 6)) * [0, 1, 1, 0, 0, 0]
        drawn_rad[:, 3] = np.pi / 2 - drawn_rad.sum(axis=1)  # the gripper points straight down
        out_m, _, up_m = tip_m(drawn_rad).T
        pressing_rad = drawn_rad[
            (drawn_rad[:, 3] < bench.ranges_rad[1, 3]) & (out_m > 0.15) & (abs(up_m - 0.01) < 0.005)
        ]
        pressed_rad = go_to(bench, np.zeros(6), pressing_rad)
        for what, heights_m in (
            ("the gap under its fingertip", lowest_m(bench.mechanism, pressed_rad)),
            ("the height of the `tip` point, which lies further up the finger", tip_m(pressed_rad)[:, 2]),
        ):
            heights_mm = np.percentile(1000 * heights_m, [0, 50, 100])
            measured = "{:.0f} mm at best, {:.0f} mm typically, {:.0f} mm at worst".format(*heights_mm)
            yield Row(f"{name}, sent down to the table: {what}", measured, "30 mm typically", heights_mm[1] <= 30)


def ended(end, seed):
    """The ending, and how far the joints that are not held then lie from the rest pose."""
    arm = random_moving_arm(seed)
    bench, began_s = arm.bench, arm.bus.now_s
    getattr(arm.backend, end)()
    ending = arm.since(began_s)
    return *ending[:3], np.degrees(np.abs(arm.bus.angle_rad - bench.resting_rad))[~bench.held].max()


def ending_rows():
    torque_s, fastest_m_s, fall_m, _ = np.transpose(in_parallel(partial(ended, "abort"), range(SINKINGS)))
    measured = f"{np.median(fastest_m_s):.3f} m/s typically, {fastest_m_s.max():.3f} m/s at worst"
    yield Row(f"Sinking after {SINKINGS} stops: the tip's top speed", measured, "0.12 m/s", fastest_m_s.max() <= 0.12)
    yield Row("... until torque off", f"{np.median(torque_s):.0f} s typically, {torque_s.max():.0f} s at worst")
    yield Row("... the tip's fall after that", f"{1000 * fall_m.max():.0f} mm at worst")
    torque_s, _, _, off_deg = np.transpose(in_parallel(partial(ended, "close"), range(PARKINGS)))
    yield Row(f"Parking, {PARKINGS} times", f"{np.median(torque_s):.0f} s typically, {torque_s.max():.0f} s at worst")
    yield Row("... from the rest pose", f"{np.median(off_deg):.1f}° typically, {off_deg.max():.1f}° at worst")


def hostile_requests(bench, rng):
    poses_rad = draw_poses(bench, rng, TICKS // 50, lambda each_rad: ~bench.workspace.allows(each_rad))
    return poses_rad.repeat(50, axis=0)


def step_cost_row(rng):
    """The mock runs the real driver, so this is its processor time less the emulator's."""
    bench = emulated_arm.so101(rate_hz=50)
    bus, emulating_s, steps_ms = EmulatedBus.from_bench(bench), [0.0], []

    def timed(call):
        def timing(*args):
            before_s, began_s = emulating_s[0], time.thread_time()
            result = call(*args)
            emulating_s[0] = before_s + time.thread_time() - began_s
            return result

        return timing

    bus.transmit, bus.advance = timed(bus.transmit), timed(bus.advance)
    backend = MockBackend(bench, "position", EventBus(), bus)
    backend.reset()
    for request_rad in hostile_requests(bench, rng):
        began_s = time.thread_time() - emulating_s[0]
        backend.step(request_rad)
        steps_ms.append(1000 * (time.thread_time() - emulating_s[0] - began_s))
    mean_ms, slow_ms = np.mean(steps_ms), np.percentile(steps_ms, 99)
    measured = f"{mean_ms:.2f} ms; 99th percentile {slow_ms:.2f} ms"
    return Row("A control step of six servos, with the shield", measured, "under 2 ms", mean_ms < 2)


def rate_row(rng):
    bench = emulated_arm.so101(rate_hz=50)
    bus = EmulatedBus.from_bench(bench)
    bus.advance(0.01)  # compiles the physics
    with serving(bus) as port, closing(ServoBackend(replace(bench, port=port), "position", EventBus())) as backend:
        requests_rad = hostile_requests(bench, rng)
        backend.reset()
        times_s = [backend.step(request_rad).time_s for request_rad in requests_rad]
    rate_hz = 1 / np.diff(times_s).mean()
    return Row("Six servos at 1 Mbaud, in real time", f"{rate_hz:.1f} steps/s", "50", rate_hz >= 49.5)


def measure():
    rng, data = np.random.default_rng(0), os.environ.get("SERVO_RL_TEST_DATA")
    rows = [*contact_rows(Path(data)), *freedom_rows(Path(data), rng)] if data else []
    rows += [*ending_rows(), step_cost_row(rng)]
    return rows if sys.platform == "win32" else [*rows, rate_row(rng)]
