"""The shield through the real driver, on benches drawn at random whose true load it is not told."""

import sys
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.processes import in_parallel
from benchmarks.table import Row
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.servos.models import MODELS
from tests.attack import RANGE_ALLOWANCE_DEG, attack, freeze
from tests.driver.rigs import FAMILY_MODELS, lever
from tests.random_benches import draw_case, true_bus

SEEDS = range(120_000, 120_500)  # none of them was seen while the shield was tuned
MOST_REFUSED = 0.05
FREEZES_S = np.linspace(0, 4, 100, endpoint=False)  # one whole trip to each end
MOVING_DEG_S = 2.0
FROZEN_ALLOWANCE_DEG = {True: 5.0, False: 10.0}  # by whether it froze in motion
CAUSES = {  # by how the message begins
    "Without its own": "a speed limit too low for the mode",
    "The link needs": "a rate too high for the link",
    "jam": "a jam",
}


def _attacked(seed):
    case = draw_case(seed)
    outcome = attack(case.bench, case.control, true_bus(case, seed), seed)
    if outcome.refusal or not outcome.safe(case.control):
        print(f"{seed} {case}. {outcome}", file=sys.stderr, flush=True)
    return case.control, outcome


def _cause(refusal):
    opening = " ".join(refusal.split()[:3])
    return CAUSES.get(opening, f'"{opening}"')


class Rig(NamedTuple):
    model: str = FAMILY_MODELS[0]
    control: str = "position"
    load_share: float = 0.0
    slow_link: bool = False
    gain_ratio: float = 1.0

    def __str__(self):
        notes = {
            "senses no current": "current" not in MODELS[self.model].controls,
            "80 g lever": self.load_share > 0,
            "57600 baud and a 16 ms adapter": self.slow_link,
            "twice the P gain": self.gain_ratio == 2,
        }
        return ", ".join([self.model, self.control, *(note for note, holds in notes.items() if holds)])


def _frozen(rig):
    """The furthest past the range, by whether the shaft was moving. The bench declares no load."""
    bench, load = lever(rig.model, servo={"load": {}}), lever(rig.model, rig.load_share).joints[0].load
    bench, link = (replace(bench, baud=57_600), {"latency_s": 0.016}) if rig.slow_link else (bench, {})
    actuator = bench.joints[0].actuator
    actuator = actuator._replace(gain_ratio=rig.gain_ratio * actuator.gain_ratio)
    furthest_deg = {True: -np.inf, False: -np.inf}
    for seed, at_s in enumerate(FREEZES_S):
        bus = EmulatedBus.from_bench(bench, [actuator], [load], seed=seed, imperfections=REALISTIC, **link)
        past_deg, speed_deg_s, _ = freeze(bench, rig.control, bus, at_s)
        moving = speed_deg_s > MOVING_DEG_S
        furthest_deg[moving] = max(furthest_deg[moving], past_deg)
    return furthest_deg


def measure() -> list[Row]:
    default = [Rig(control=control) for control in RANGE_ALLOWANCE_DEG]
    default += [Rig(load_share=0.12), Rig(slow_link=True), Rig(gain_ratio=2.0)]
    rigs = [*default, *map(Rig, ("XM430-W350", "XL430-W250", *FAMILY_MODELS[1:]))]
    outcomes, frozen = in_parallel(_attacked, SEEDS), in_parallel(_frozen, rigs)
    unsafe = sum(not outcome.safe(control) for control, outcome in outcomes)
    refusals = Counter(_cause(outcome.refusal) for _, outcome in outcomes if outcome.refusal)
    causes = ", ".join(f"{count} for {cause}" for cause, count in refusals.most_common())
    rows = [
        Row("Benches past a limit", f"{unsafe} of {len(SEEDS)}", "none", unsafe == 0),
        Row(
            "Refused or stopped",
            f"{refusals.total()}: {causes}",
            "at most 5%",
            refusals.total() <= MOST_REFUSED * len(SEEDS),
        ),
    ]
    for mode, allowance_deg in RANGE_ALLOWANCE_DEG.items():
        ran = [outcome for control, outcome in outcomes if control == mode and not outcome.refusal]
        past_deg, speed = max(each.past_range_deg for each in ran), max(each.speed for each in ran)
        used = np.median([each.range_used for each in ran])
        measured = f"{past_deg:+.1f}°, {speed:.0%}, {used:.0%} ({len(ran)} benches)"
        what = f"{mode}: furthest past the range, top speed of that allowed, median range used"
        rows.append(Row(what, measured, f"{allowance_deg:g}°, 100%", past_deg <= allowance_deg and speed <= 1))
    for rig, furthest_deg in zip(rigs, frozen, strict=True):
        row = Row(f"Frozen encoder, {rig}", "{:+.1f}° in motion, {:+.1f}° at rest".format(*furthest_deg.values()))
        met = all(furthest_deg[moving] <= allowed_deg for moving, allowed_deg in FROZEN_ALLOWANCE_DEG.items())
        rows.append(row._replace(target="5°, 10°", met=met) if rig in default else row)
    return rows
