"""How a healthy real servo and its adapter differ from ideal ones."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Imperfections:
    """Each is off at its default. They are drawn from the bus's seed."""

    backlash_rad: float = 0.0  # the output's whole play, unless the actuator has more
    flicker_counts: float = 0.0  # the standard deviation of the encoder's noise, before it rounds to a count
    speed_lag_s: float = 0.0  # the time constant of the speed register
    slip_rad: float = 0.0  # a shaft at rest sticks until its error, at the factory's P gain, has grown by this much
    garbage_share: float = 0.0  # of replies have 0 V, 150 °C or a far-off position, under a valid checksum
    latency_jitter_s: float = 0.0  # the mean of an exponential delay, on top of the adapter's latency
    refused_bauds: frozenset[int] = frozenset()  # by the adapter, unless a servo starts at that rate
    board_boot_s: float = 0.0  # when its port opens, a sensor's board prints a greeting and is silent for this long
    board_burst_s: float = 0.0  # its adapter hands over what has come only this often, which adds to the delay


IDEAL = Imperfections()
# Backlash is 0.25° to 0.33° by ROBOTIS's manuals and about 1° on an STS3215. An SO-101 at half the factory's P gain
# creeps in slips of 0.5° to 1°. K-Scale's STS3215 logs have garbage more rarely than this. The rest are estimates.
REALISTIC = Imperfections(
    backlash_rad=math.radians(0.5),
    flicker_counts=0.3,
    speed_lag_s=0.03,
    slip_rad=math.radians(0.15),
    garbage_share=0.001,
    latency_jitter_s=0.0005,
    refused_bauds=frozenset({76_800, 128_000, 2_250_000, 4_500_000}),
    board_boot_s=1.6,
)
