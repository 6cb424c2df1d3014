"""The terms of a whole rig: each servo's, and the corrections to its links."""

import math

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench, Joint
from servo_rl.bench.twin import Member, Twin
from servo_rl.mechanism import Mechanism
from servo_rl.mechanism.correction import AS_DESCRIBED, Correction, corrected, corrected_loads
from servo_rl.mechanism.loads import with_loads
from servo_rl.servos.parameters import Actuator, Load
from servo_rl.sysid.space import Bounds, Space, Term

MASS_SPREAD = 0.15  # printed parts differ in their infill
PAYLOAD_SPREAD = 0.3  # of the moving links' mass
SHIFT_SPREAD = 0.02  # of the reach: a camera, or a payload that is off the tip
ZERO_SPREAD_RAD = math.radians(3)
ALIKE = 0.8  # the correlation of a term between two servos of one model
OWN_TERMS = ("friction_bias",)  # in which they are not alike


class RigSpace(Bounds):
    """A point holds each servo's terms in turn, and then those of the links.

    Servos of one model are taken to be alike. So a joint that never lifts anything learns of loaded friction from the
    others, and a joint whose weight hardly changes learns its stiffness from them.

    Args:
        bench: With no twins.
    """

    def __init__(self, bench: Bench) -> None:
        self.bench, self.described = bench, bench.mechanism
        self.servos = list(map(_servo_space, bench.joints))
        size, links = len(self.servos[0].terms), _link_terms(self.described)
        self.own = [slice(index * size, (index + 1) * size) for index in range(len(self.servos))]
        self.links, self._links_of = slice(size * len(self.servos), None), [link for link, _ in links]
        super().__init__([*(term for servo in self.servos for term in servo.terms), *(term for _, term in links)])
        models = np.array([joint.model.name for joint in bench.joints])
        shared = np.diag([ALIKE * (term.name not in OWN_TERMS) for term in self.servos[0].terms])
        correlation = np.eye(len(self.terms))
        correlation[: self.links.start, : self.links.start] = np.kron(models[:, None] == models, shared)
        np.fill_diagonal(correlation, 1.0)
        self.precision = np.linalg.inv(correlation)

    def actuators(self, point: Array) -> list[Actuator]:
        rows = (servo.candidates(point[None, own]).actuators for servo, own in zip(self.servos, self.own, strict=True))
        return [Actuator(*row[:, 0].tolist()) for row in rows]

    def corrections(self, point: Array) -> list[Correction]:
        corrections = [AS_DESCRIBED] * len(self.servos)
        values = self.values(point[None])[self.links, 0].tolist()
        for link, term, value in zip(self._links_of, self.terms[self.links], values, strict=True):
            corrections[link] = corrections[link]._replace(**{term.name: value})
        return corrections

    def loads(self, point: Array) -> list[Load]:
        return corrected_loads(self.described, self.corrections(point))

    def mechanism(self, point: Array) -> Mechanism:
        return with_loads(corrected(self.described, self.corrections(point)), self.loads(point), self.actuators(point))

    def twins(self, points: Array, emulated: bool) -> dict[str, Twin]:
        """With a member for each point, and no error yet."""
        members = zip(*(map(Member, self.actuators(point), self.loads(point)) for point in points), strict=True)
        return {
            joint.name: Twin(joint.model.name, own, math.nan, emulated, correction=correction)
            for joint, own, correction in zip(self.bench.joints, members, self.corrections(points[0]), strict=True)
        }


def _servo_space(joint: Joint) -> Space:
    """A rig's goals stream in small steps, which shows how the firmware follows them."""
    servo = joint.actuator
    following = (
        Term("acceleration_ratio", servo.acceleration_ratio, 0.1, 0.6, 1.8, logarithmic=True),
        Term("feedforward_duty_s", servo.feedforward_duty_s, 0.02),
    )
    return Space(servo, joint.supply_v, 1.0, None, None).with_terms(following)


def _link_terms(mechanism: Mechanism) -> list[tuple[int, Term]]:
    """Each with the link that it corrects."""
    terms = []
    for link in range(mechanism.driven):
        terms.append((link, Term("mass_ratio", 1.0, MASS_SPREAD, 0.3, 3.0)))
        if not mechanism.slides_m[link]:
            terms.append((link, Term("zero_rad", 0.0, ZERO_SPREAD_RAD, -0.5, 0.5)))
    if (link := mechanism.tip_link) < mechanism.driven:
        payload_kg, shift_m = PAYLOAD_SPREAD * mechanism.masses.mass_kg.sum(), SHIFT_SPREAD * mechanism.reach_m
        terms.append((link, Term("payload_kg", 0.0, payload_kg + 1e-6, high=100.0)))
        terms += [(link, Term(f"shift_{axis}_m", 0.0, shift_m + 1e-6, -1.0, 1.0)) for axis in "xyz"]
    return terms
