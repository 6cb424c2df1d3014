"""Which of the real logs a fit does not see, and how closely its twin must replay them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from servo_rl.bench.file import load_bench
from servo_rl.recording import Log
from servo_rl.servos.motors import BAM_STS3215_12V
from servo_rl.servos.parameters import GRAVITY_M_S2
from servo_rl.sysid.fit import fit_twin
from servo_rl.sysid.logs.read import read_logs, read_recordings
from servo_rl.sysid.replay import replay
from servo_rl.sysid.rig.fit import fit_rig
from servo_rl.sysid.rig.replay import replay_rig


class Split(NamedTuple):
    name: str
    holds_out: Callable[[Log], bool]
    target_deg: float


def length_m(log: Log) -> float:
    return GRAVITY_M_S2 * log.load.inertia_kg_m2 / log.load.gravity_nm


HELD_OUT = {
    "xl330_bam": Split("P gain 400", lambda log: log.gains.p == 400, 1.8),
    "xl330_5v_light": Split("P gain 300", lambda log: log.gains.p == 300, 0.2),
    "sts3032": Split("length 0.07 m", lambda log: round(length_m(log), 3) == 0.07, 1.0),
}


def held_out_mae_deg(folder: Path, seed: int = 0) -> float:
    logs, holds_out = read_logs([folder]).values(), HELD_OUT[folder.name].holds_out
    twin = fit_twin([log for log in logs if not holds_out(log)], seed=seed)
    return replay(twin, [log for log in logs if holds_out(log)]).mae_deg


def so101_test_mae_deg(folder: Path, names: Sequence[str], seed: int = 0, *, unseen_prior: bool = False) -> float:
    """The STS3215's defaults were learned from `fit/`. An `unseen_prior` is BAM's, from other servos."""
    bench = load_bench(folder / "bench.toml")
    if unseen_prior:
        model = replace(bench.joints[0].model, actuator=BAM_STS3215_12V.actuator)
        bench = replace(bench, joints=tuple(replace(joint, model=model) for joint in bench.joints))
    twin = fit_rig(bench, list(read_recordings([folder / name for name in names], bench).values()), seed).twin
    return replay_rig(bench.with_twin(twin), list(read_recordings([folder / "test"], bench).values())).mae_deg
