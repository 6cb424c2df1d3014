"""What keeps a rotary pendulum from being swung up and balanced. The thresholds are rough."""

import math

from servo_rl.bench import Bench, Joint
from servo_rl.tasks.base import Obstacle
from servo_rl.tasks.furuta_model import FurutaModel

MOST_KICKS = 2.4  # the kick speed over the swing speed
MOST_DELAY_RADIANS, MOST_LAG_RADIANS = 0.6, 2.0  # of a small swing
MOST_NOISE_RAD = math.radians(2)
MOST_LOSS = 0.6  # the share of its energy that a swing from the top loses, times those kicks
FAIR_SEVERITY = 0.6


def worst_obstacle(model: FurutaModel, bench: Bench, arm: Joint) -> Obstacle:
    rate_rad_s, kicks = model.rate_rad_s, model.kick_speed_rad_s / model.swing_speed_rad_s
    delay_s = model.sensor_lag_s + model.delay_s
    loss = 4 * model.damping_per_s / rate_rad_s + math.pi * model.stuck_rad
    obstacles = [
        Obstacle(kicks / MOST_KICKS, _too_slow(model, arm, kicks / (FAIR_SEVERITY * MOST_KICKS))),
        Obstacle(
            rate_rad_s * delay_s / MOST_DELAY_RADIANS,
            f"The pendulum's lean doubles in {1000 * math.log(2) / rate_rad_s:.0f} ms, and it takes "
            f"{1000 * delay_s:.0f} ms to answer it, of which {1000 * model.sensor_lag_s:.0f} ms are the sensor's. "
            f"Use a quicker sensor, a rate_hz above {bench.rate_hz:g}, or a longer pendulum.",
        ),
        Obstacle(
            rate_rad_s * model.lag_s / MOST_LAG_RADIANS,
            f"{arm.name!r} takes {1000 * model.lag_s:.0f} ms to change its speed, which is too long for this pendulum. "
            "Make the arm and the pendulum lighter, or use a stronger servo.",
        ),
        Obstacle(
            model.noise_rad / MOST_NOISE_RAD,
            f"The pendulum's sensor has {math.degrees(model.noise_rad):.1f}° of noise, which hides the start of a "
            "fall. Use a finer one, and see that its magnet is centred and close.",
        ),
        Obstacle(
            loss * min(kicks, MOST_KICKS) / MOST_LOSS,
            f"The pendulum's bearings take about {min(loss, 1):.0%} of its energy in each swing, and the arm can "
            "hardly put that back. Wash the grease out of them, or add weight to the pendulum's end.",
        ),
    ]
    return max(obstacles)


def _too_slow(model: FurutaModel, arm: Joint, factor: float) -> str:
    remedy = {
        "speed": f"Raise max_speed_deg_s to {math.degrees(arm.limits.max_speed_rad_s) * factor:.0f} or more",
        "range": "Widen range_deg",
        "effort": "Raise max_effort, use a faster servo",
    }[model.swing_bound]
    return (
        f"{arm.name!r} can go to and fro at only {math.degrees(model.swing_speed_rad_s):.0f}°/s, and swinging this "
        f"pendulum up takes about {math.degrees(model.swing_speed_rad_s) * factor:.0f}°/s. {remedy}, or make the arm "
        "longer or the pendulum shorter."
    )
