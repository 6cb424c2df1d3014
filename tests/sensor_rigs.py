"""Benches with a passive joint: a pendulum on a level arm, and a ball on a beam."""

from pathlib import Path

import numpy as np

from servo_rl.bench import Bench
from servo_rl.bench.file import load_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.mechanism.passive import Passive
from servo_rl.workflows.emulate import Scales, SensorTruth

PENDULUM = """<mujoco><worldbody><body pos="0 0 0.3"><joint name="arm" axis="0 0 1" range="-120 120"/>
<geom type="capsule" size="0.004" fromto="0 0 0 {arm_m} 0 0" mass="0.015"/>
<body pos="{arm_m} 0 0"><joint name="pendulum" axis="1 0 0"/>
<geom type="capsule" size="0.003" fromto="0.02 0 0 0.02 0 -{rod_m}" mass="{rod_kg}"/>
</body></body></worldbody></mujoco>"""
BEAM = """<mujoco><worldbody><body pos="0 0 0.3"><joint name="beam" axis="0 1 0" range="-25 25"/>
<inertial pos="0 0 0" mass="0.05" diaginertia="1e-5 6e-4 6e-4"/>
<body><joint name="ball" type="slide" axis="1 0 0" range="-{end_m} {end_m}"/>
<inertial pos="0 0 0.01" mass="{ball_kg}" diaginertia="1e-6 1e-6 1e-6"/>
</body></body></worldbody></mujoco>"""


def pendulum_file(
    folder: Path, sensor: str = "zero = 1000\nscale = 0.087890625", top: str = "", model: str = "XL330-M077",
    arm_m: float = 0.08, rod_m: float = 0.2, rod_kg: float = 0.012,
) -> Path:  # fmt: skip
    servo = f'name = "arm"\nmodel = "{model}"\nrange_deg = [-120, 120]'
    description = PENDULUM.format(arm_m=arm_m, rod_m=rod_m, rod_kg=rod_kg)
    return _write(folder, description, top, servo, f'joint = "pendulum"\n{sensor}')


def beam_file(
    folder: Path, sensor: str = "zero = 200\nscale = 0.001\nrate_hz = 30", top: str = "", model: str = "XL330-M288",
    end_m: float = 0.18, ball_kg: float = 0.02,
) -> Path:  # fmt: skip
    servo = f'name = "beam"\nmodel = "{model}"\nrange_deg = [-25, 25]\nload = {{ supported = true }}'
    description = BEAM.format(end_m=end_m, ball_kg=ball_kg)
    return _write(folder, description, top, servo, f'joint = "ball"\ninertia_ratio = 1.4\n{sensor}')


def _write(folder: Path, description: str, top: str, servo: str, sensor: str) -> Path:
    (folder / "rig.xml").write_text(description)
    path = folder / "bench.toml"
    path.write_text(f'urdf = "rig.xml"\nbaud = 1000000\n{top}\n[[servo]]\n{servo}\n\n[[sensor]]\n{sensor}\n')
    return path


def drawn_rig(folder: Path, seed: int, slides: bool) -> tuple[Bench, EmulatedBus, Passive]:
    """A bench, its emulation, and the truth: a link 15% off its description, and a sensor 5 to 20 ms late."""
    rng = np.random.default_rng(seed)
    top = f"rate_hz = {rng.choice([25, 50, 100])}\n[limits]\nmax_speed_deg_s = {rng.choice([180, 360, 720])}"
    if slides:
        sensor, rate_hz = f"zero = 300\nscale = {rng.choice([-0.001, 0.001])}", rng.choice([15, 30, 60])
        model, noise = str(rng.choice(["XL330-M288", "STS3215"])), rng.uniform(0.0003, 0.002)
        path = beam_file(folder, sensor, top, model, end_m=rng.uniform(0.1, 0.25), ball_kg=rng.uniform(0.003, 0.04))
    else:
        sensor = f"zero = {rng.integers(4096)}\nscale = {rng.choice([-1, 1]) * 360 / 4096}"
        rate_hz, noise = rng.choice([60, 100, 200, 500]), rng.uniform(0.03, 0.3)
        sizes = rng.uniform([0.06, 0.12, 0.005], [0.14, 0.35, 0.025]).tolist()
        path = pendulum_file(folder, sensor, top, str(rng.choice(["XL330-M077", "XL330-M288"])), *sizes)
    bench = load_bench(path)
    off, motor, friction = rng.choice([0.85, 1.15]), rng.uniform(0.9, 1.1), rng.uniform(0.5, 3)
    truth = SensorTruth(off, rng.uniform(0.005, 0.02), rate_hz, noise).true_passive(bench.sensors[0], friction)
    if slides:
        truth = truth._replace(inertia_kg_m2=off * truth.inertia_kg_m2)
    actuators = [Scales(motor, 1, 1).true_actuator(bench.joints[0].actuator)]
    return bench, EmulatedBus.from_bench(bench, actuators, seed=seed, imperfections=REALISTIC, passives=[truth]), truth
