"""A joint with `hold = true` stays where it is, and is no part of the task."""

import gymnasium
import numpy as np
import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.env.gym import ServoEnv
from servo_rl.errors import SetupError
from servo_rl.policy import Network, Policy
from servo_rl.tasks import Settle

LINK = {"mass_kg": 0.06, "length_m": 0.1, "vertical": True}


def two_links(hold=True):
    """The shoulder is held out at 30°, and the elbow's swing changes what it carries."""
    shoulder = {"name": "shoulder", "id": 1, "hold": hold, "rest_deg": 30}
    common = {"model": "XL330-M288", "range_deg": [-90, 90], "load": LINK}
    return parse_bench({"baud": 1_000_000, "servo": [common | shoulder, common | {"name": "elbow", "id": 2}]})


def idle_policy(task):
    layer = np.zeros((len(task.layout()), task.action_size), np.float32), np.zeros(task.action_size, np.float32)
    return Policy.trained_on(task, Network((layer,), "tanh", "clip"))


@pytest.mark.parametrize(
    ("env_id", "backend", "control"),
    [
        ("ServoReach-v0", "fast", "position"),
        ("ServoTrack-v0", "fast", "position"),
        ("ServoSettle-v0", "mock", "position"),
        ("ServoSettle-v0", "fast", "pwm"),
        ("ServoSettle-v0", "fast", "current"),
    ],
)
def test_a_held_joint_stays_still_while_the_other_swings(env_id, backend, control):
    with gymnasium.make(env_id, backend=backend, bench=two_links(), control=control) as env:
        assert env.action_space.shape == (1,)
        poses_deg = []
        for episode in range(4):
            _, info = env.reset(seed=None if episode else 0, options={"goal_deg": 0})
            for step in range(2 if env_id == "ServoReach-v0" else 40):
                env.step(
                    [(-1) ** episode * 0.3 * min(step / 10, 1) if control != "position" else 0.9 * (-1) ** episode]
                )
                poses_deg.append(np.degrees(env.unwrapped.task.pose_rad[0]))
        shoulder_deg, elbow_deg = np.transpose(poses_deg)
    assert info["goal_deg"] == 0
    assert np.ptp(elbow_deg) > 30
    assert np.abs(shoulder_deg - 30).max() < 3  # it sags as torque comes on
    assert np.ptp(shoulder_deg[len(shoulder_deg) // 4 :]) < 0.2


def test_a_task_may_ask_for_the_held_joints():
    class Both(Settle):
        moves_held_joints = True

    with ServoEnv(Both, bench=two_links()) as env:
        env.reset(options={"goal_deg": [0, 0]})
        angles_deg = [env.step([0, 0])[4]["angle_deg"] for _ in range(50)]
    assert angles_deg[-1] == pytest.approx([0, 0], abs=1.5)


def test_a_controller_takes_and_commands_every_servo():
    controller = idle_policy(Settle(two_links())).controller()
    commands_deg = [controller([30, 0], [0, 0], -5) for _ in range(20)]
    assert commands_deg[-1][1] == pytest.approx(-5, abs=0.1)
    joint, weight_nm = two_links().joints[0], 0.06 * 9.81 * (0.1 + 0.2) * np.sin(np.radians(30))
    sag_rad = weight_nm / (joint.actuator.stall_nm(joint.supply_v) * joint.loop_gains[0])
    assert commands_deg[-1][0] == pytest.approx(30 + np.degrees(sag_rad), abs=0.1)


def test_a_policy_refuses_a_bench_that_holds_other_joints():
    with pytest.raises(SetupError, match="hold = true for 'shoulder'"):
        idle_policy(Settle(two_links())).task_for(two_links(hold=False))
