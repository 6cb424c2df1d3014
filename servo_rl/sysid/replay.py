"""Scoring a twin on logs: each is rolled out whole, from its header, its first sample and its commands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench.twin import Twin
from servo_rl.errors import SetupError
from servo_rl.recording import Log
from servo_rl.servos.parameters import Load
from servo_rl.sysid.logged_servo import servo_of
from servo_rl.sysid.prediction import LANES, Candidates, inputs_of, predict, start_of


@dataclass(frozen=True)
class Trace:
    """One log, measured against simulated."""

    log: Log
    simulated_rad: Array  # at the log's own times

    @property
    def mae_deg(self) -> float:
        error_rad = np.abs(self.simulated_rad - self.log.angle_rad)
        weights = time_shares(self.log.time_s) * (1.0 if self.log.measured is None else self.log.measured + 1e-12)
        return math.degrees(np.average(error_rad, weights=weights))


@dataclass(frozen=True)
class Replay:
    """How a twin did on some logs."""

    traces: tuple[Trace, ...]

    @property
    def mae_deg(self) -> float:
        """The mean absolute error over time, and then over logs."""
        return float(np.mean([trace.mae_deg for trace in self.traces]))

    @property
    def failed_reads(self) -> int:
        return sum(trace.log.failed_reads for trace in self.traces)

    @property
    def skipped_lines(self) -> int:
        """The logs of one file have the same."""
        return max(trace.log.skipped_lines for trace in self.traces)

    def curves(self) -> dict[str, list[float]]:
        """The logs end to end, for drawing."""
        logs = [trace.log for trace in self.traces]
        starts_s = np.cumsum([0.0, *(np.ptp(log.time_s) for log in logs[:-1])])
        times_s = [log.time_s - log.time_s[0] + start_s for log, start_s in zip(logs, starts_s, strict=True)]
        return {
            "time_s": np.concatenate(times_s).round(4).tolist(),
            "measured_deg": _degrees([log.angle_rad for log in logs]),
            "simulated_deg": _degrees([trace.simulated_rad for trace in self.traces]),
        }


@dataclass(frozen=True)
class Replays:
    """How a twin did on some recordings, each of one joint or several."""

    each: tuple[Replay, ...]  # with a trace for each joint that the recording has and the bench does not hold

    @property
    def mae_deg(self) -> float:
        """The mean absolute error over time, then over joints, and then over recordings."""
        return fmean(replay.mae_deg for replay in self.each)

    def by_joint(self) -> dict[str, Replay]:
        traces: dict[str, list[Trace]] = {}
        for trace in (trace for replay in self.each for trace in replay.traces):
            traces.setdefault(trace.log.joint_name, []).append(trace)
        return {name: Replay(tuple(own)) for name, own in traces.items()}


def _degrees(angles_rad: list[Array]) -> list[float]:
    return list(np.degrees(np.concatenate(angles_rad)).round(3).tolist())


def time_shares(time_s: Array) -> Array:
    """The fraction of a log's time that is nearest to each sample. Sample rates are uneven."""
    edges_s = np.concatenate([time_s[:1], (time_s[1:] + time_s[:-1]) / 2, time_s[-1:]])
    return np.asarray(np.diff(edges_s) / (time_s[-1] - time_s[0]))


def replay(twin: Twin, logs: Sequence[Log]) -> Replay:
    servo_of(logs, twin)
    if twin.load is None and any(log.load is None for log in logs):
        raise SetupError(
            "A log names no load, and the twin has none of its own because it was fitted to several. "
            "Give the load with --mass-kg and --length-m."
        )
    best = (twin.actuator, twin.load or Load(), twin.rig)
    candidates = Candidates(*(np.array(part, float)[:, None].repeat(LANES, axis=1) for part in best))
    scripts = (inputs_of([log], [start_of(log)], [np.arange(len(log.time_s))]) for log in logs)
    angles_rad = (predict(inputs, candidates)[:, 0].copy() for inputs in scripts)
    return Replay(tuple(map(Trace, logs, angles_rad)))
