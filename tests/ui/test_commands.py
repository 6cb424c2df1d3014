"""The real commands under the dashboard."""

import json
import math

import pytest

from servo_rl.policy.file import load_policy
from tests.commands import SERVO_RL
from tests.ui.emulated_run import emulated_run
from tests.ui.pseudo_terminal import Terminal, eventually


@pytest.fixture
def run(tmp_path):
    with emulated_run(tmp_path) as bus_and_command:
        yield bus_and_command


@pytest.mark.parametrize(("columns", "rows"), [(80, 24), (40, 10), (200, 60)])
def test_the_keys_steer_pause_and_stop_a_servo(run, columns, rows):
    bus, command = run
    with Terminal([*command, "--goal", "10", "--seconds", "600"], columns, rows) as terminal:
        terminal.wait_for("TORQUE ON", "moving", "elbow", "effort", "retries", "arrows", " 10.0°")
        assert bus.servos[0].torque_on
        terminal.press("\x1b[C" * 3)
        terminal.wait_for(" 25.0°")
        eventually(lambda: math.degrees(bus.angle_rad[0]) > 18)
        terminal.press("p")
        terminal.wait_for("TORQUE ON  paused")
        terminal.press("p")
        terminal.wait_for("TORQUE ON  moving")
        terminal.press(" ")
        assert terminal.wait_for_exit() == 3
        assert not bus.servos[0].torque_on
        assert terminal.text.splitlines() == ["TORQUE OFF", "Stopped by the stop key."]
        assert terminal.restored


def test_space_cuts_torque_while_the_terminal_is_frozen(run):
    bus, command = run
    with Terminal(command) as terminal:
        terminal.wait_for("TORQUE ON", "moving")
        terminal.freeze()
        writes = bus.servos[0].writes
        eventually(lambda: bus.servos[0].writes > writes + 15)
        terminal.press(" ")
        eventually(lambda: not bus.servos[0].torque_on)
        terminal.thaw()
        assert terminal.wait_for_exit() == 3


def test_torque_that_stays_on_is_never_shown_as_off(run):
    bus, command = run
    with Terminal(command, 40, 10) as terminal:
        terminal.wait_for("TORQUE ON", "moving")
        bus.inject("stuck-torque")
        terminal.press(" ")
        assert terminal.wait_for_exit() == 4
        assert "TORQUE UNKNOWN: cut the servo's power" in terminal.text
        assert b"TORQUE OFF" not in terminal.output


def test_goals_can_be_typed_and_json_stays_alone_on_stdout(run):
    bus, command = run
    into_a_file = ["sh", "-c", 'exec "$@" > "$0"', command[-5].with_name("out.json")]
    with Terminal([*into_a_file, *command, "--goal", "-", "--json"]) as terminal:
        terminal.press("-20\n")
        terminal.wait_for("-20", "TORQUE ON")
        eventually(lambda: math.degrees(bus.angle_rad[0]) < -12)
        terminal.press("\x04")
        assert terminal.wait_for_exit() == 0
        assert "STOP" not in terminal.text
    assert json.loads(into_a_file[-1].read_text())["goal_deg"] == -20


def test_q_saves_a_training_run(folder):
    command = [*SERVO_RL, "train", "track", "--set", "patience=100000", "--out", folder]
    with Terminal(command) as terminal:
        terminal.wait_for("NO TORQUE", "simulated", "stock controller", "success")
        terminal.press("q")
        assert terminal.wait_for_exit() == 0
        assert "Saved and quit." in terminal.text
        assert terminal.restored
    assert load_policy(folder).task == "track"


def test_eval_leaves_only_its_table(run):
    _, command = run
    with Terminal([*SERVO_RL, "eval", command[4], "--backend", "mock", "--episodes", "2"]) as terminal:
        assert terminal.wait_for_exit() == 0
        assert terminal.text.startswith("TORQUE OFF (emulated)")
        assert "own controller" in terminal.text
        assert "STOP" not in terminal.text
        assert terminal.restored


def test_a_mistake_leaves_only_its_message(run, tmp_path):
    _, command = run
    with Terminal([*command[:-1], tmp_path / "no-such-port"], columns=400) as terminal:
        assert terminal.wait_for_exit() == 2
        (message,) = terminal.text.splitlines()
        assert message.startswith("Error:")
        assert terminal.restored
