"""`transfer` with a passive joint, on mocks whose true parameters it is not told."""

import math
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import servo_rl
from servo_rl.emulator import REALISTIC, EmulatedBus, emulated_reading
from servo_rl.env.backends import BackendFactory, closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import control_step, reversals_along
from servo_rl.tasks import find_task
from servo_rl.workflows import transfer as workflow
from tests.truth import UNSEEN_SEEDS
from tests.workflows.transfer_runs import true_parameters

SIM = Path(__file__).parents[2] / "sim"
BALL_TASK = f"{SIM / 'ball_beam.py'}:BallBeam"


class Judged(NamedTuple):
    success_rate: float
    reversals: float  # in an episode


def true_rig(bench, seed, delays_s=(0.005, 0.02)):
    """A servo with backlash, under a passive link that is 15% too long or too short, and as much too heavy or light."""
    rng, known = np.random.default_rng([seed, 2]), bench.sensors[0].known
    mass, length = rng.choice([0.85, 1.15], 2)
    passive = known._replace(
        mass_kg=known.mass_kg * mass,
        length_m=known.length_m * length,
        inertia_kg_m2=known.inertia_kg_m2 * mass * (length if bench.sensors[0].slides else length**2),
        viscous_nm_s=known.viscous_nm_s * rng.uniform(0.5, 2),
        coulomb_nm=known.coulomb_nm * rng.uniform(0.5, 2),
        delay_s=rng.uniform(*delays_s),
    )
    actuators, loads = true_parameters(bench, seed)
    return EmulatedBus.from_bench(bench, actuators, loads, passives=[passive], seed=seed, imperfections=REALISTIC)


def transferred(task, bench, bus, seed):
    with tempfile.TemporaryDirectory() as out:
        request = workflow.TransferRequest(task, bench, seed=seed, out=Path(out))
        return workflow.transfer(request, BackendFactory("mock", mock_bus=bus))


def ball_bench():
    """Its camera is a function."""
    bench = servo_rl.load_bench(find_task(BALL_TASK).builtin_bench)
    return bench.with_functions({"ball": lambda: emulated_reading("ball")})


def true_lean_rad(task, bus):
    return abs(math.remainder(bus.pose[-1] - task.model.upright_rad, math.tau))


def true_ball_miss_m(task, bus):
    return abs(bus.pose[-1] - task.goal[0, 0])


def judged(task, actor, bench, bus, true_miss, episodes, seed):
    """New episodes through the driver, judged by where the passive joint truly is."""
    successes, reversals = [], []
    with closing(open_backend("mock", bench, task.control, mock_bus=bus)) as backend:
        batch_env = BatchEnv(task, backend, seed=seed + UNSEEN_SEEDS)
        for _ in range(episodes):
            batch_env.reset()
            misses, angles_rad = [], []
            for _ in range(task.episode_steps):
                control_step(batch_env, actor)
                misses.append(true_miss(task, bus))
                angles_rad.append(task.angle_rad)
            successes.append(max(misses[task.judged_steps.start - 1 :]) <= task.allowed_miss)
            reversals.append(reversals_along(np.array(angles_rad)).sum())
    return Judged(float(np.mean(successes)), float(np.mean(reversals)))
