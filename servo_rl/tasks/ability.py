"""How fast each joint can really move, so that a task asks for nothing impossible."""

from typing import NamedTuple

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.servos.control import MODES, Control

LEAST_SPARE_SHARE = 0.1  # of the effort cap: a load that leaves less is too heavy, and no task is eased further for it
CRUISING_FRACTION, ARRIVING_S = 0.65, 0.6  # of the speed limit, and the time to come to rest, behind the shield
ARRIVING_LAGS = 6.0  # a heavy load takes longer


class Ability(NamedTuple):
    """Each is [joints], at the effort cap and against the known load, whatever the speed limit."""

    top_speed_rad_s: Array
    acceleration_rad_s2: Array
    lag_s: Array  # how long speed takes to follow duty
    loop_lag_s: Array  # how far the servo's own position loop trails a moving goal
    sag_rad: Array  # how far the load pulls the shaft from that loop's goal, at most


def ability_of(bench: Bench, share_of_range: float) -> Ability:
    """Within the inner `share_of_range` of each joint's range."""
    low_rad, high_rad = bench.ranges_rad
    # Each joint sweeps its range, in an order of its own.
    shares = np.random.default_rng(0).permuted(np.tile(np.linspace(-0.5, 0.5), (len(low_rad), 1)), axis=1).T
    poses_rad = (low_rad + high_rad) / 2 + share_of_range * shares * (high_rad - low_rad)
    gravities_nm = np.abs(bench.mechanism.holding_nm(poses_rad)).max(axis=0)
    inertias_kg_m2 = np.einsum("pjj->pj", bench.mechanism.mass_matrix(poses_rad[::5])).max(axis=0)
    loaded = zip(bench.joints, gravities_nm.tolist(), inertias_kg_m2.tolist(), strict=False)
    return Ability(*np.array([_of_joint(*each) for each in loaded]).T)


def crossing_s(bench: Bench, share_of_range: float) -> Array:
    """How long each joint needs to cross that share of its range, and come to rest."""
    able = ability_of(bench, share_of_range)
    trip_rad = share_of_range * np.array([joint.high_rad - joint.low_rad for joint in bench.joints])
    cruising_s = trip_rad / np.minimum(CRUISING_FRACTION * bench.max_speed_rad_s, able.top_speed_rad_s)
    speeding_up_and_down_s = 2 * np.sqrt(trip_rad / able.acceleration_rad_s2)
    arriving_s = np.maximum(ARRIVING_S, ARRIVING_LAGS * able.lag_s)
    return np.asarray(np.maximum(cruising_s, speeding_up_and_down_s) + arriving_s)


def full_action_nm(bench: Bench, control: Control, offset_rad: float) -> Array:
    """Per joint: a standing servo's torque at its effort limit, or in position control `offset_rad` off its goal."""
    if MODES[control].sets_angle:
        duties = [offset_rad * joint.actuator.gain_ratio * joint.loop_gains[0] for joint in bench.joints]
    else:
        duties = [joint.limits.max_effort for joint in bench.joints]
    return np.multiply(duties, [joint.actuator.stall_nm(joint.supply_v) for joint in bench.joints])


def _of_joint(joint: Joint, gravity_nm: float, load_kg_m2: float) -> tuple[float, ...]:
    servo, max_effort = joint.actuator, joint.limits.max_effort
    stall_nm = servo.stall_nm(joint.supply_v)
    driving_nm = stall_nm * (1 - servo.motor_friction)
    resisting_nm = servo.coulomb_nm + gravity_nm * (1 + servo.external_friction)
    spare_nm = max(max_effort * driving_nm - resisting_nm, LEAST_SPARE_SHARE * max_effort * stall_nm)
    back_emf_nm_s = servo.kt_nm_a**2 / servo.resistance_ohm
    damping_nm_s = back_emf_nm_s * (1 - servo.motor_friction) + servo.viscous_nm_s
    inertia_kg_m2 = servo.armature_kg_m2 + load_kg_m2
    stiffness_nm_rad = driving_nm * servo.gain_ratio * joint.loop_gains[0]
    return (
        1 / max(damping_nm_s / spare_nm, servo.goal_s_per_rad),
        spare_nm / inertia_kg_m2,
        inertia_kg_m2 / (back_emf_nm_s + servo.viscous_nm_s),
        damping_nm_s / stiffness_nm_rad,
        gravity_nm / stiffness_nm_rad,
    )
