"""The SO-101's physics on `fast`, against `mujoco.batch` on the maker's model with contacts off.

It needs that model, in $SERVO_RL_TEST_DATA/robots.
"""

import os
from pathlib import Path

import mujoco
import numpy as np
from mujoco.batch import Batch

from benchmarks.kernels import least_s
from benchmarks.table import Row
from servo_rl.env.backends import open_backend
from servo_rl.sim.actuator import MAX_STEP_S
from tests.arms import so101

RIGS, STEPS = 256, 8


def measure() -> list[Row]:
    if "SERVO_RL_TEST_DATA" not in os.environ:
        return [Row("Simulating the SO-101", "skipped: SERVO_RL_TEST_DATA is not set")]
    rng, shape = np.random.default_rng(0), (RIGS, 6)
    rigs = open_backend("fast", so101(), "position", rigs=RIGS, randomise=rng).simulator
    rigs.send(goals_rad := rng.uniform(0, 1, shape), np.full(shape, 0.5))
    model = mujoco.MjModel.from_xml_path(
        str(Path(os.environ["SERVO_RL_TEST_DATA"], "robots/so101/so101_new_calib.xml"))
    )
    model.opt.timestep = MAX_STEP_S
    model.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_CONTACT)
    batch = Batch(model, RIGS, nthread=1)
    batch.bind("ctrl")[:] = goals_rad
    ours = RIGS * STEPS / least_s(lambda: rigs.advance(STEPS * MAX_STEP_S))
    theirs = RIGS * STEPS / least_s(lambda: batch.step(nstep=STEPS))
    return [
        Row("The SO-101 on `mujoco.batch`, contacts off", f"{theirs:,.0f} steps/s"),
        Row("The SO-101 on `fast`", f"{ours:,.0f} steps/s: {ours / theirs:.1f}×", "at least 3×", ours >= 3 * theirs),
    ]
