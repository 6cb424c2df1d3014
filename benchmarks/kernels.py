"""The physics alone: `fast` against `mujoco.batch`, and what `kernels.smooth` and the fit's SIMD layout gain."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np

from benchmarks.table import Row
from servo_rl.kernels import smooth
from servo_rl.kernels.jit import inline

LOG = Path(__file__).parents[1] / "calibration" / "emulated-elbow.log.json"
RIGS, STEPS = 1024, 8
LINK = {"mass_kg": 0.1, "length_m": 0.1}
SIX_JOINTS = [LINK | {"vertical": vertical} for vertical in (False, True, True, True, False, True)]


def least_s(call):
    """The first repeat also compiles."""
    return min(timeit.repeat(call, timer=time.process_time, number=3, repeat=10)) / 3


def _simulator(backend, loads):
    from servo_rl.bench.file import parse_bench
    from servo_rl.env.backends import open_backend

    servos = [{"id": at, "model": "STS3215", "range_deg": [-90, 90], "load": load} for at, load in enumerate(loads)]
    rng = np.random.default_rng(0)
    rigs = open_backend(backend, parse_bench({"servo": servos}), "position", rigs=RIGS, randomise=rng).simulator
    rigs.send(rng.uniform(-1, 1, rigs.angle_rad.shape), np.full(rigs.angle_rad.shape, 0.5))
    return rigs


def _rate(backend, loads):
    rigs = _simulator(backend, loads)
    return RIGS * STEPS / least_s(lambda: rigs.advance(STEPS * 0.005))


def _bare_mujoco_rate():
    """The same arm with nothing of ours in the loop: no actuator, no friction and no contacts."""
    import mujoco
    from mujoco.batch import Batch

    bodies = "".join(
        f'<body pos="0.1 0 0"><joint axis="{"0 1 0" if link["vertical"] else "0 0 1"}" armature="0.03" damping="0.5"/>'
        '<inertial pos="0.1 0 0" mass="0.1" diaginertia="1e-5 1e-5 1e-5"/>'
        for link in SIX_JOINTS
    )
    option = '<option timestep="0.005"><flag contact="disable"/></option>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco>{option}<worldbody>{bodies}{'</body>' * 6}</worldbody></mujoco>")
    batch = Batch(model, RIGS, nthread=1)
    return RIGS * STEPS / least_s(lambda: batch.step(nstep=STEPS))


def _fit_rates():
    """Steps per second of the fit's rollouts, and of the same steps on an ordinary array of records."""
    from servo_rl.servos.models import find_model
    from servo_rl.servos.parameters import Load, as_records
    from servo_rl.sim.actuator import POSITION, STATE, LoopSettings
    from servo_rl.sim.fast import lever_speed
    from servo_rl.sysid.logs.read import read_logs
    from servo_rl.sysid.prediction import LANES, STEP_S, Candidates, inputs_of, predict, start_of

    @inline
    def on_records(servos, loads, states, firmware, commands, motion):
        for step in range(len(commands)):
            for lane in range(LANES):
                state, (angle, speed) = states[lane], (motion[0, lane], motion[1, lane])
                state.setpoint, state.effort_cap = commands[step, 1], commands[step, 2]
                motion[1, lane] = lever_speed(servos[lane], firmware, state, loads[lane], angle, speed, 0.0, STEP_S)
                motion[0, lane] += motion[1, lane] * STEP_S

    logs, actuator, load = [*read_logs([LOG]).values()] * 10, find_model("XL330-M288").actuator, Load(0.0008, 0.08)
    script = inputs_of(logs, list(map(start_of, logs)), [np.arange(len(log.time_s)) for log in logs])
    candidates = Candidates(*(np.outer(each, np.ones(LANES)) for each in (actuator, load, Load())))
    servos, loads = (each[0] for each in as_records([actuator] * LANES, [load] * LANES))
    firmware = LoopSettings(float(POSITION), 3.0, 0.0, 0.0, 3.0, 0.0, 5.0)
    plain = servos, loads, np.zeros(LANES, STATE), firmware, script.commands, np.zeros((2, LANES))
    steps = LANES * len(script.commands)
    return steps / least_s(lambda: predict(script, candidates)), steps / least_s(lambda: on_records(*plain))


def _rates():
    return [_rate("fast", SIX_JOINTS[1:2]), _rate("fast", SIX_JOINTS), *_fit_rates()]


def _rates_with_the_c_library():
    """In a process of its own, since kernels are compiled with whatever they find when they are imported."""
    with tempfile.TemporaryDirectory() as cache:
        command, env = [sys.executable, "-m", __name__], os.environ | {"NUMBA_CACHE_DIR": cache}
        return json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def measure() -> list[Row]:
    (lever, arm, fit, on_records), bare = _rates(), _bare_mujoco_rate()
    library_lever, library_arm, library_fit, _ = _rates_with_the_c_library()
    gains = f"{lever / library_lever:.1f}×, {arm / library_arm:.1f}× and {fit / library_fit:.1f}×"
    return [
        Row("A lever on `fast`", f"{lever:,.0f} steps/s"),
        Row("Six joints on `mujoco`", f"{_rate('mujoco', SIX_JOINTS):,.0f} steps/s"),
        Row("Six joints on `mujoco.batch` alone, with no actuator", f"{bare:,.0f} steps/s"),
        Row("Six joints on `fast`", f"{arm:,.0f} steps/s: {arm / bare:.1f}×", "at least 3×", arm >= 3 * bare),
        Row("`kernels.smooth` against the C library: a lever, six joints and the fit", gains),
        Row("The fit's SIMD layout against an array of records", f"{fit / on_records:.1f}×"),
    ]


if __name__ == "__main__":
    smooth.sin, smooth.cos = inline(lambda angle: math.sin(angle)), inline(lambda angle: math.cos(angle))
    smooth.fade = inline(lambda ratio, exponent: math.exp(-(ratio**exponent)))
    print(json.dumps(_rates()))
