"""Why a task was not solved on a bench, as far as its twin shows."""

import math

import numpy as np

from servo_rl.bench import Bench, Joint
from servo_rl.env.evaluation import Comparison
from servo_rl.safety.response import Response, response_of
from servo_rl.servos.control import MODES
from servo_rl.servos.registers import Reg
from servo_rl.tasks import Task

SPARE_EFFORT = 0.85  # of the cap: a load that needs more leaves too little to steer with
SAG_ROOM = 1.3  # a goal may lie this much further in than the sag, and still be hit
LEAST_ROOM_RAD = Task.allowed_miss  # the default, since a task's own may not be an angle
HEAVY_LAG_S = 0.25
FINE_ROUGHNESSES = 2.0
POSES = 64


def diagnose(task: Task, bench: Bench, result: Comparison) -> str | None:
    """The cause and its remedy, or None if the bench shows none. `result` is where the policy fell short."""
    if not task.suits_position_loop:
        return task.obstacle()
    response = response_of(bench)
    shares = np.random.default_rng(0).uniform(-1, 1, (POSES, task.joints))
    shares[:2] = [[-1], [1]]
    angles_rad = task.centre_rad + task.goal_fraction * task.half_range_rad * shares
    angles_rad = np.where(task.possible(angles_rad)[:, None], angles_rad, task.home_rad)
    poses_rad = task.whole_pose(angles_rad, bench.resting_rad)
    load_duty = task.own(np.abs(response.holding_duty(poses_rad)))
    for index, place in enumerate(task.moved):
        joint, own = bench.joints[place], response.of_joint(place)
        lifting_duty = float((load_duty[:, index].max() + own.dry_duty) / (1 - own.gear_loss))
        if lifting_duty > SPARE_EFFORT * own.max_effort:
            remedy = "raise max_effort" if lifting_duty <= SPARE_EFFORT else "use a stronger servo"
            return (
                f"{joint.name!r} needs {lifting_duty:.0%} effort to lift its load, and max_effort allows "
                f"{own.max_effort:.0%}. Lighten the load, or {remedy}."
            )
        sag_rad = float(lifting_duty / own.stiffness_per_rad)
        room_rad = max((1 - task.goal_fraction) * task.half_range_rad[index], LEAST_ROOM_RAD)
        if MODES[task.control].sets_angle and sag_rad > SAG_ROOM * room_rad:
            can_widen = task.goal_fraction < 1 and not task.on_arm  # an arm's ranges end at its stops
            more_room = "widen range_deg" if can_widen else "lower the task's goal_fraction"
            return (
                f"Load and friction keep {joint.name!r} up to {math.degrees(sag_rad):.1f}° from its goal, and no goal "
                f"may leave the range to make up for that. {_less_sag(joint, sag_rad / room_rad)}, or {more_room}."
            )
        if own.lag_s > HEAVY_LAG_S:
            return (
                f"The load of {joint.name!r} has {own.lag_s / own.bare_lag_s - 1:.0f} times the inertia of the motor "
                "itself, so it answers slowly. Move its mass nearer to the shaft."
            )
    return None if result.policy.own_miss else _too_fine(task, bench, response, result)


def _less_sag(joint: Joint, factor: float) -> str:
    """How to make the joint sag `factor` times less."""
    gain, register = joint.gains.p * factor, joint.model.registers.get(Reg.POSITION_P_GAIN)
    if register and register.limits and gain <= register.limits[1]:
        return f"Raise gains.p to {math.ceil(gain)}"
    return "Lighten the load"


def _too_fine(task: Task, bench: Bench, response: Response, result: Comparison) -> str | None:
    """Whether the error that is left is no more than the servo's own play, sticking and resolution."""
    play_rad = np.array([joint.actuator.backlash_rad for joint in bench.joints]) / 2
    roughness_deg = math.degrees(
        (play_rad + response.dry_duty / response.stiffness_per_rad + response.rad_per_count).max()
    )
    if result.policy.mean_error_deg > FINE_ROUGHNESSES * roughness_deg:
        return None
    # An arm's ranges end at its stops, and a wider one would not make a point any larger.
    is_arm = task.on_arm or result.policy.tip_error_mm is not None
    remedy = f"{'Raise gains.p, tighten the horns' if is_arm else 'Widen range_deg'}, or use the policy as it is."
    if result.policy.tip_error_mm is not None:
        return (
            f"The tip is typically within {result.policy.tip_error_mm:.1f} mm, but backlash and friction (about "
            f"{roughness_deg:.2f}° in a joint) too often leave it further off. {remedy}"
        )
    return (
        f"The policy is within {result.policy.mean_error_deg:.2f}° and the stock controller within "
        f"{result.stock.mean_error_deg:.2f}°. The task asks for more than backlash, friction and the encoder allow "
        f"(about {roughness_deg:.2f}°). {remedy}"
    )
