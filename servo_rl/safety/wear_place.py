"""Telling apart servos whose names are not their own. They have no serial numbers, so it goes by where they are plugged
in, and for an arm also by the angles at which its horns were fitted.
"""

import math
import os
from collections import Counter
from typing import NamedTuple

from serial.tools.list_ports import comports

from servo_rl.bench import Bench
from servo_rl.mechanism import ARM_JOINTS


class Place(NamedTuple):
    """A part that is not known is empty."""

    port: str = ""  # with links resolved
    adapter: str = ""  # its USB ids and serial number
    bench_file: str = ""
    zeros: str = ""  # of an arm: where each encoder has its joint's zero, in whole degrees


ANYWHERE = Place()
SAME_ZERO_DEG = 25  # calibrating again moves a zero by less


def shared_names(bench: Bench) -> set[str]:
    """Those that other servos may have too: a default name, or that of a joint which every such arm has."""
    return {joint.name for joint in bench.joints if _is_arm(bench) or joint.name == f"{joint.model.name} id {joint.id}"}


def _is_arm(bench: Bench) -> bool:
    return bool(bench.robot or (bench.description and len(bench.joints) >= ARM_JOINTS))


def _zeros(bench: Bench) -> str:
    joints = sorted(bench.joints, key=lambda joint: joint.name) if _is_arm(bench) else []
    return " ".join(f"{math.degrees(joint.zero * joint.model.rad_per_count):.0f}" for joint in joints)


def _same_horns(one: str, other: str) -> bool:
    """Most of them, since a servo may have been replaced."""
    apart_deg = [math.remainder(int(a) - int(b), 360) for a, b in zip(one.split(), other.split(), strict=False)]
    return 2 * sum(abs(each) > SAME_ZERO_DEG for each in apart_deg) <= len(apart_deg)


class Surroundings:
    """Where a bench is plugged in, and what else is."""

    def __init__(self, bench: Bench) -> None:
        found = {_resolved(each.device): each for each in comports()}
        adapters = {port: f"{each.vid}:{each.pid}:{each.serial_number}" for port, each in found.items()}
        copies = Counter(adapters.values())  # cheap adapters share one number
        self._adapters = {
            port: adapter if found[port].serial_number and copies[adapter] == 1 else ""
            for port, adapter in adapters.items()
        }
        port = _resolved(bench.port) if bench.port else ""
        bench_file = os.path.realpath(bench.path) if bench.path else ""
        self.place = Place(port, self._adapters.get(port, ""), bench_file, _zeros(bench))
        self._verdicts = {ANYWHERE: True}

    def same_servo(self, earlier: Place) -> bool:
        """Whether one of the same name at `earlier` was the one that is here now. The first answer stands."""
        if earlier not in self._verdicts:
            self._verdicts[earlier] = _same_horns(self.place.zeros, earlier.zeros) and self._follows(earlier)
        return self._verdicts[earlier]

    def _follows(self, earlier: Place) -> bool:
        here = self.place
        unmoved = here.adapter == earlier.adapter if here.adapter and earlier.adapter else here.port == earlier.port
        if unmoved:
            return True
        # A bench file describes one servo, unless it is being used for two that are both plugged in.
        same_file = bool(here.bench_file) and here.bench_file == earlier.bench_file
        return same_file and not (self._plugged_in(here) and self._plugged_in(earlier))

    def _plugged_in(self, place: Place) -> bool:
        if place.adapter:
            return place.adapter in self._adapters.values()
        return place.port in self._adapters or (bool(place.port) and os.path.lexists(place.port))


def _resolved(port: str) -> str:
    """Windows' ports are names, not files."""
    return port.upper().removeprefix("\\\\.\\") if os.name == "nt" else os.path.realpath(port)
