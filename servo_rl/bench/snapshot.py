"""A bench as plain data, for a file that must say what it was made for without pointing at other files."""

import math
from dataclasses import asdict
from typing import Any

from servo_rl.bench import Bench, Budget, Joint, Limits
from servo_rl.bench.twin import Member, Twin
from servo_rl.servos.models import Gains, find_model
from servo_rl.servos.parameters import Actuator, Load


def to_snapshot(bench: Bench) -> dict[str, Any]:
    """Leaves out the port and the URDF, and keeps only the best member of a twin."""
    return {
        "rate_hz": bench.rate_hz,
        "baud": bench.baud,
        "limits": asdict(bench.limits),
        "budget": asdict(bench.budget),
        "joints": [_joint_snapshot(joint) for joint in bench.joints],
    }


def from_snapshot(snapshot: dict[str, Any]) -> Bench:
    """Raises KeyError, TypeError or ValueError on damaged data."""
    return Bench(
        joints=tuple(_joint(entry) for entry in snapshot["joints"]),
        port=None,
        baud=int(snapshot["baud"]),
        rate_hz=float(snapshot["rate_hz"]),
        limits=Limits(**snapshot["limits"]),
        budget=Budget(**snapshot["budget"]),
    )


def _joint_snapshot(joint: Joint) -> dict[str, Any]:
    plain = {key: getattr(joint, key) for key in ("name", "id", "zero", "direction", "supply_v", "link_m", "supported")}
    twin = joint.twin and {
        "servo": joint.actuator._asdict(),
        "load": joint.load._asdict(),
        "mae_deg": joint.twin.mae_deg,
        "emulated": joint.twin.emulated,
    }
    return plain | {
        "model": joint.model.name,
        "range_rad": None if joint.continuous else [joint.low_rad, joint.high_rad],
        "gains": joint.gains._asdict(),
        "declared_load": joint.declared_load._asdict(),
        "twin": twin,
    }


def _joint(entry: dict[str, Any]) -> Joint:
    plain = dict(entry)
    model, fitted = find_model(plain.pop("model")), plain.pop("twin")
    low_rad, high_rad = plain.pop("range_rad") or (-math.inf, math.inf)
    twin = None
    if fitted:
        member = Member(Actuator(**fitted["servo"]), Load(**fitted["load"]))
        twin = Twin(model.name, (member,), fitted["mae_deg"], fitted["emulated"])
    plain |= {"gains": Gains(**plain["gains"]), "declared_load": Load(**plain["declared_load"])}
    return Joint(model=model, low_rad=float(low_rad), high_rad=float(high_rad), twin=twin, **plain)
