"""Parameters for a batch of rigs: the best estimate, or draws that cover what we do not know."""

import numpy as np
from numpy.typing import NDArray

from servo_rl.bench import Bench, Joint
from servo_rl.servos.parameters import ACTUATOR, LOAD, as_records

Parameters = tuple[NDArray[np.void], NDArray[np.void]]  # ACTUATOR and LOAD records, [rigs, joints]

MOTOR_TERMS = ("kt_nm_a", "resistance_ohm", "armature_kg_m2", "gain_ratio")
FRICTION_TERMS = ("viscous_nm_s", "coulomb_nm", "stribeck_nm", "motor_friction", "external_friction")
LOAD_TERMS = ("inertia_kg_m2", "gravity_nm", "coupling_kg_m2")

# Half-widths as (motor, friction, load), each a fraction. Around a twin they stand for drift with heat and wear.
WIDE_SPREAD = (0.2, 0.35, 0.25)
TWIN_SPREAD = (0.04, 0.15, 0.04)
WIDE_DELAY_S = (0.003, 0.035)  # up to a 16 ms adapter at 57600 baud
TWIN_DELAY_SPREAD_S = 0.005


def nominal(bench: Bench, rigs: int = 1) -> Parameters:
    actuators, loads = as_records([joint.actuator for joint in bench.joints], [joint.load for joint in bench.joints])
    return actuators.repeat(rigs, axis=0), loads.repeat(rigs, axis=0)


def randomised(bench: Bench, rigs: int, rng: np.random.Generator) -> Parameters:
    shape = (rigs, len(bench.joints))
    actuators, loads = np.empty(shape, ACTUATOR), np.empty(shape, LOAD)
    load_draw = rng.uniform(-1, 1, rigs)  # one for the rig: an arm's first joint carries its second
    for index, joint in enumerate(bench.joints):
        actuator, load = _members(joint, rigs, rng)
        motor_spread, friction_spread, load_spread = TWIN_SPREAD if joint.twin else WIDE_SPREAD
        for terms, spread in ((MOTOR_TERMS, motor_spread), (FRICTION_TERMS, friction_spread)):
            for term, factor in zip(terms, rng.uniform(1 - spread, 1 + spread, (len(terms), rigs)), strict=True):
                actuator[term] *= factor
        for term in LOAD_TERMS:
            load[term] *= 1 + load_spread * load_draw
        if joint.twin:
            delay_s = actuator["delay_s"] + rng.uniform(-TWIN_DELAY_SPREAD_S, TWIN_DELAY_SPREAD_S, rigs)
            actuator["delay_s"] = np.maximum(delay_s, 0.0)
        else:
            actuator["delay_s"] = rng.uniform(*WIDE_DELAY_S, rigs)
        actuators[:, index], loads[:, index] = actuator, load
    return actuators, loads


def _members(joint: Joint, rigs: int, rng: np.random.Generator) -> Parameters:
    members = joint.twin.members if joint.twin else [(joint.actuator, None)]
    actuators, loads = as_records([each for each, _ in members], [joint.known_load(load) for _, load in members])
    chosen = rng.integers(len(members), size=rigs)
    return actuators[0, chosen], loads[0, chosen]
