"""The shield with a pendulum that swings freely on the arm."""

import pytest

from servo_rl.bench.builtin import builtin_bench
from tests.pendulum_attack import CONTROLS, hard_pendulum, resonant_attack


@pytest.mark.parametrize(("seed", "control"), [(112, "current"), (114, "pwm"), (117, "pwm"), (122, "position")])
def test_a_heavy_pendulum_cannot_throw_the_arm_past_its_limits(tmp_path, seed, control):
    outcome, swing_deg = resonant_attack(hard_pendulum(tmp_path, seed), control, seed)
    assert outcome.safe(control) and outcome.past_range_deg < 0
    assert (outcome.refusal, outcome.warnings) == ("", [])
    assert swing_deg > 60 and outcome.range_used > 0.7


def test_the_built_in_pendulum_can_be_whirled_within_the_limits():
    outcome, swing_deg = resonant_attack(builtin_bench("furuta"), CONTROLS[0], 0)
    assert outcome.safe(CONTROLS[0]) and not outcome.refusal
    assert swing_deg > 170 and outcome.range_used > 0.9
