"""Rotary pendulums drawn at random, as people would build and describe them."""

from pathlib import Path

import numpy as np

from servo_rl.bench import Bench
from servo_rl.bench.file import load_bench

MJCF = """<mujoco><worldbody><body pos="0 0 0.4"><joint name="swivel" axis="0 0 {up}"/>
<inertial pos="{half_arm_m} 0 0" mass="{arm_kg}" diaginertia="1e-6 {arm_kg_m2} {arm_kg_m2}"/>
<body pos="{arm_m} 0 0"><joint name="rod" axis="{out} 0 0"/>
<inertial pos="0 0 {centre_m}" mass="{rod_kg}" diaginertia="{rod_kg_m2} {rod_kg_m2} 1e-8"/>
</body></body></worldbody></mujoco>"""
URDF = """<robot name="pendulum"><link name="base"/>
<link name="beam"><inertial><origin xyz="0 {half_arm_m} 0"/><mass value="{arm_kg}"/>
<inertia ixx="{arm_kg_m2}" iyy="1e-6" izz="{arm_kg_m2}" ixy="0" ixz="0" iyz="0"/></inertial></link>
<link name="pole"><inertial><origin xyz="0 0 {centre_m}"/><mass value="{rod_kg}"/>
<inertia ixx="{rod_kg_m2}" iyy="{rod_kg_m2}" izz="1e-8" ixy="0" ixz="0" iyz="0"/></inertial></link>
<joint name="swivel" type="continuous"><parent link="base"/><child link="beam"/><axis xyz="0 0 {up}"/></joint>
<joint name="rod" type="continuous"><parent link="beam"/><child link="pole"/><origin xyz="0 {arm_m} 0"/>
<axis xyz="0 {out} 0"/></joint></robot>"""
BENCH = """urdf = "{description}"
baud = 1000000
rate_hz = {rate_hz}
limits = {{ max_speed_deg_s = {speed_deg_s}, max_effort = {effort} }}
servo = [{{ name = "swivel", model = "{model}", range_deg = [{low_deg}, {high_deg}] }}]
sensor = [{{ joint = "rod", zero = {zero}, scale = {scale} }}]
"""


def random_pendulum(folder: Path, seed: int, **fixed: object) -> Bench:
    """Odd seeds are MJCF. The joint's zero is hanging or upright. `fixed` takes the place of what is drawn."""
    rng = np.random.default_rng([seed, 16])
    slow = rng.random() < 0.25
    drawn = {
        "arm_m": rng.uniform(0.13 if slow else 0.08, 0.18),
        "rod_m": rng.uniform(0.14, 0.32),
        "arm_kg": rng.uniform(0.015, 0.04),
        "rod_kg": rng.uniform(0.004, 0.016),
        "up": rng.choice([-1, 1]),
        "out": rng.choice([-1, 1]),
        "rate_hz": rng.choice([40, 50, 50, 100]),
        "model": "XL330-M288" if slow else "XL330-M077",
        "speed_deg_s": 600 if slow else rng.integers(720, 1200),
        "effort": round(rng.uniform(0.7 if slow else 0.5, 0.9), 2),
        "low_deg": -rng.integers(120, 170),
        "high_deg": rng.integers(120, 170),
        "zero": rng.integers(4096),
        "scale": rng.choice([-1, 1]) * 360 / rng.choice([4096, 16384]),
        "description": "rig.xml" if seed % 2 else "rig.urdf",
    } | fixed
    arm_m, rod_m = drawn["arm_m"], drawn["rod_m"]
    drawn |= {"half_arm_m": arm_m / 2, "arm_kg_m2": drawn["arm_kg"] * arm_m**2 / 12}
    drawn |= {"centre_m": rng.choice([-1, 1]) * rod_m / 2, "rod_kg_m2": drawn["rod_kg"] * rod_m**2 / 12}
    (folder / drawn["description"]).write_text((MJCF if seed % 2 else URDF).format(**drawn))
    (folder / "bench.toml").write_text(BENCH.format(**drawn))
    return load_bench(folder / "bench.toml")
