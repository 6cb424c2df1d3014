"""Controllers that follow a stream of goals on the mock, judged by the true shaft against the true target."""

from typing import NamedTuple

import gymnasium
import numpy as np

from servo_rl.env.backends import closing, open_backend
from servo_rl.env.tuned_gains import with_gains
from tests.goal_streams import FilterAndLinearLaw, stream_deg

LEAD_IN_S = 1.0  # at the first goal, and then as long again before the judging begins


class Course(NamedTuple):
    """Arrays are [steps, joints]."""

    target_deg: np.ndarray
    given_deg: np.ndarray
    noise_deg: float
    first_judged: int
    judged_s: float


class Followed(NamedTuple):
    error_deg: float
    travel_deg_s: float
    target_travel_deg_s: float


def course(bench, rng, draw_target, sensor, seconds):
    """`draw_target(rng, half_range_deg)` gives each joint's, about the middle of its range."""
    lead_in = round(LEAD_IN_S * bench.rate_hz)
    ticks_s = np.arange(lead_in + round(seconds * bench.rate_hz) + 1) * bench.period_s
    low_deg, high_deg = np.degrees(bench.ranges_rad)
    halves_deg, stream_seed = (high_deg - low_deg) / 2, rng.integers(2**32)
    targets = [draw_target(rng, half_deg) for half_deg in halves_deg]
    true_deg = np.array([target(ticks_s) for target in targets]).T
    # The joints share a camera, and so the times of its frames.
    given_deg = np.array(
        [
            stream_deg(np.random.default_rng(stream_seed), target, sensor, ticks_s, 0.7 * half_deg, rng)
            for target, half_deg in zip(targets, halves_deg, strict=True)
        ]
    ).T
    true_deg, given_deg = (
        (np.r_[each[[0] * lead_in], each] + low_deg + halves_deg).clip(low_deg, high_deg)
        for each in (true_deg, given_deg)
    )
    return Course(true_deg, given_deg, sensor.noise_deg, 2 * lead_in, seconds)


def _judged(bus, course, step):
    """`step(k)` answers the goal of step k, and waits out the period."""
    angles_deg = [np.degrees(bus.angle_rad)]
    for k in range(len(course.given_deg) - 1):
        if k == course.first_judged:
            bus.reset_stats()
        step(k)
        angles_deg.append(np.degrees(bus.angle_rad))
    judged = slice(course.first_judged, None)
    return Followed(
        float(np.abs(angles_deg - course.target_deg)[judged].mean()),
        float(np.degrees(bus.stats.travel_rad.mean()) / course.judged_s),
        float(np.abs(np.diff(course.target_deg[judged], axis=0)).sum(axis=0).mean() / course.judged_s),
    )


def with_policy(bus, bench, course, policy):
    with gymnasium.make("ServoTrack-v0", backend="mock", bench=bench, policy=policy, mock_bus=bus) as env:
        observations = [env.reset(options={"goal_deg": course.given_deg[0]})[0]]

        def step(k):
            env.unwrapped.set_goal(goal_deg=course.given_deg[k + 1])
            observations.append(env.step(policy(observations[-1]))[0])

        return _judged(bus, course, step)


def _with_commands(bus, bench, course, command_deg, gains=None):
    tried = with_gains(bench, gains) if gains else bench
    with closing(open_backend("mock", tried, "position", mock_bus=bus)) as backend:
        readings = [backend.reset()]

        def step(k):
            request_deg = command_deg(np.degrees(readings[-1].angle_rad[0]), course.given_deg[k])
            readings.append(backend.step(np.radians([request_deg])))

        followed = _judged(bus, course, step)
        backend.adopt(bench)  # as `eval` does, so that the load is lowered with the bench's own gains
        return followed


def with_stock(bus, bench, course, gains=None):
    return _with_commands(bus, bench, course, lambda _, goal_deg: goal_deg, gains)


def with_linear_law(bus, bench, course):
    laws = [FilterAndLinearLaw(bench.period_s, course.noise_deg) for _ in bench.joints]
    return _with_commands(bus, bench, course, lambda *rows: [law(*x) for law, *x in zip(laws, *rows, strict=True)])
