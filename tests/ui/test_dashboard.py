"""What the dashboard and the plain lines say, for given events."""

import math
import re
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from servo_rl.event_bus import EventBus
from servo_rl.events import (
    Ended,
    LoopHealth,
    Motion,
    Notice,
    Progress,
    Score,
    Sensed,
    SensorHealth,
    ServoHealth,
    Stage,
    Started,
    State,
    Trial,
)
from servo_rl.ui.dashboard import frame
from servo_rl.ui.display import display
from servo_rl.ui.keys import hints, obey
from servo_rl.ui.plain import PlainLines, status_line
from servo_rl.ui.status import RunStatus

ON_A_SERVO = Started("transfer", "track", "servo")


def status_after(*events):
    status = RunStatus()
    for event in events:
        status.take(event)
    return status


def shown(status, columns=80, rows=23):
    return [re.sub(r"\x1b\[[0-9;]*m", "", line) for line in frame(status, hints(status), columns, rows)]


def test_a_pendulum_is_plotted_beside_its_servo_and_the_learning_curve():
    swinging = [
        Motion(["arm"], [3.0], [0.0], [[-90, 90]], sensed=[Sensed("[b]rod", angle_deg, "deg", None, 0.0)])
        for angle_deg in (-700.0, -620.0, -541.5)
    ]
    health = ServoHealth("arm", 41.0, 60.0, 5.1, 0.3, 1234.0, 200000.0), SensorHealth("[b]rod", 199.6, 3)
    status = status_after(ON_A_SERVO, State("moving", "on"), *swinging, *health, Score(10, 1, 0.5, 3.0, 4.0))
    screen = "\n".join(shown(status))
    assert all(f"┌─ {title}" in screen for title in ("[b]rod", "arm", "learning"))
    assert " [b]rod   at 178.5°   200 readings/s   3 stray" in screen
    assert "[b]rod at 178.5 deg" in status_line(status)


def busy(names):
    return [
        Stage("a stage with a name that goes on and on and on"),
        Progress(0.1, at_s=0),
        Progress(0.2, at_s=10),
        *(ServoHealth(name, 40, 60, 5, 0.2, 1000, 200000) for name in names),
        *(Motion(names, [step] * len(names), [10.0] * len(names), [[-60, 60]] * len(names)) for step in range(50)),
        *(Score(step, step, 0.5, 10 / (1 + step), 3.0) for step in range(20)),
        LoopHealth(25, 0, 0, 0),
    ]


@pytest.mark.parametrize(
    ("events", "banner"),
    [
        ([Started("train", "reach", "fast"), State("learning", "none")], "NO TORQUE  learning"),
        ([ON_A_SERVO], "NOT ARMED"),
        ([Started("run", "reach", "mock"), State("resting", "on")], "TORQUE ON (emulated)  resting"),
        ([ON_A_SERVO, State("resting", "on"), State("learning", "none")], "TORQUE ON  learning"),
        ([ON_A_SERVO, State("stopped", "off"), State("learning", "none")], "TORQUE OFF  learning"),
        ([ON_A_SERVO, State("stopped", "off", at_s=1), Stage("train", at_s=2)], "TORQUE OFF      "),
        ([ON_A_SERVO, State("stopped", "unknown"), Stage("train")], "TORQUE UNKNOWN  stopped"),
        ([ON_A_SERVO, State("moving", "on"), Ended("Bug.", 3)], "TORQUE UNKNOWN  stopped"),
        ([ON_A_SERVO, Ended("Done.", 0), ON_A_SERVO, State("moving", "on")], "TORQUE ON  moving"),
    ],
)
def test_the_banner_says_what_the_events_prove(events, banner):
    assert shown(status_after(*events))[0].startswith(f" {banner}")


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(1, 220), st.integers(1, 70), st.lists(st.text(min_size=1, max_size=40), min_size=1, max_size=3))
def test_any_size_is_filled_exactly_and_keeps_torque_and_the_fault(columns, rows, names):
    status = status_after(ON_A_SERVO, *busy(names), State("stopped", "off"), Notice("Overload.", "fault"))
    lines = shown(status, columns, rows)
    assert [cell_len(line) for line in lines] == [columns] * rows
    assert all(line.isprintable() for line in lines)
    if columns >= 20 and rows >= 2:
        assert "TORQUE OFF" in lines[0]
        assert "FAULT: Overload." in lines[1]


def test_two_servos_fit_80_by_24_with_both_plots():
    text = "\n".join(shown(status_after(ON_A_SERVO, State("moving", "on"), *busy(["shoulder", "elbow"]))))
    for expected in (
        "─ shoulder ─",
        "─ elbow ─",
        "learning, 19 steps",
        "about 1 min 20 s left",
        "shield interventions",
    ):
        assert expected in text


def test_the_angle_is_drawn_where_it_is_between_the_limits():
    lines = shown(status_after(Started("run", "settle", "fast"), *[Motion(["a"], [40.0], [-20.0], [[-60, 60]])] * 200))
    top, bottom = (row for row, line in enumerate(lines) if "limit" in line)
    (angle_row,) = (row for row in range(top, bottom) if re.search("[\u2801-\u28ff]{20}", lines[row]))
    (goal_row,) = (row for row in range(top, bottom) if "+" * 20 in lines[row])
    assert angle_row - top == pytest.approx((bottom - top) * 20 / 120, abs=0.6)
    assert goal_row - top == pytest.approx((bottom - top) * 80 / 120, abs=0.6)
    assert "simulated" in lines[top - 1]


def test_a_continuous_joint_and_a_diverged_learner_can_be_drawn():
    motion = [Motion(["pendulum"], [step * 40.0], [180.0], [None]) for step in range(23)]
    status = status_after(Started("run", "swingup", "mock"), *motion, Score(0, 0, 0, math.nan, None))
    text = "\n".join(shown(status))
    assert "angle  160.0°" in text
    assert "arrows" not in text


def test_nearness_to_a_limit_is_marked_without_colour():
    text = "\n".join(
        shown(status_after(ServoHealth("hot", 57, 60, 5, 0, 10, 100), ServoHealth("worn", 30, 60, 5, 0, 95, 100)))
    )
    assert re.findall(r"\S+ of \S+(?: °C)?!", text) == ["57 of 60 °C!", "95° of 100°!"]


@pytest.mark.parametrize(("columns", "rows"), [(80, 23), (40, 9)])
def test_tune_shows_the_best_so_far(columns, rows):
    trials = [Trial(0, "complete", 2.5, 2.5), Trial(1, "complete", 1.25, 1.25), Trial(2, "pruned", None, 1.25)]
    assert "best so far 1.25" in "\n".join(
        shown(status_after(Started("tune", "track", "fast"), *trials), columns, rows)
    )


def test_plain_lines_report_changes_at_once_and_the_rest_every_few_seconds():
    status = RunStatus()
    plain, lines = PlainLines(status), []
    episode = [State("moving", "on"), *busy(["elbow"])[1:], State("resting", "on")]
    for index, event in enumerate([ON_A_SERVO, *episode * 10, State("cooling", "off", "hot")]):
        status.take(event)
        lines += plain.about(event) + plain.summary(now_s=index / 100)
    assert len(lines) == 4
    assert lines[1] == "TORQUE ON"
    assert "elbow 40 C, 5.0 V, effort 20%, travel 1,000 of 200,000 deg" in lines[2]
    assert lines[3] == "TORQUE OFF, cooling"


def test_a_long_run_keeps_its_whole_curve_in_flat_memory():
    status = RunStatus()

    def run(steps):
        for step in steps:
            for event in (Motion(["a"], [0.0], [0.0], [None]), Progress(step / 1e6), Notice(str(step))):
                status.take(event)
            if step % 10 == 0:
                status.take(Score(step, step, 0.5, 1.0, 2.0))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    early, late = run(range(5000)), run(range(5000, 10_000))
    tracemalloc.stop()
    assert late < early * 1.1
    assert (status.scores[0].steps, status.scores[-1].steps) == (0, 9990)


def test_a_fault_that_does_not_fail_the_run_is_still_told(capsys):
    with display(event_bus := EventBus()), event_bus.reporting(ON_A_SERVO):
        event_bus.emit(State("moving", "on"))
        event_bus.emit(State("stopped", "off", "It jammed as it was lowered."))
    assert capsys.readouterr().err.splitlines()[-2:] == ["TORQUE OFF", "It jammed as it was lowered."]


def test_a_long_notice_is_shown_whole():
    words = [f"word{number}" for number in range(20)]
    assert "\n".join(shown(status_after(Notice(" ".join(words))))).split().count("word19") == 1


@pytest.mark.parametrize("joints", [3, 6, 12])
def test_every_joint_of_an_arm_is_shown_in_80_by_24_even_with_a_fault(joints):
    names = [f"wrist_number_{each}"[-13:] for each in range(joints)]
    angles = [10.0 * each - 55 for each in range(joints)]
    status = status_after(Started("run", "arm", "servo"), State("moving", "on"), *busy(names))
    status.take(Motion(names, angles, [60.0] * joints, [[-60, 60]] * joints))
    status.take(ServoHealth(names[-1], 57, 60, 11.9, -0.35, 150_000, 200_000))
    status.take(Notice("A fault that takes a few words to explain. " * 4, "fault"))
    lines = shown(status)
    rows = [next(line for line in lines if name in line[:15] and "├" in line) for name in names]
    assert all(f"{angle:.1f}°" in row and "60.0°" in row for angle, row in zip(angles, rows, strict=True))
    assert rows[-1].split()[-5:] == ["57°C!", "11.9", "V", "35%", "75%"]
    assert [row.index("●") for row in rows] == sorted(row.index("●") for row in rows) and "├●" in rows[0]
    assert "STOP" in lines[-1] and "FAULT" in lines[1] and any("late steps" in line for line in lines)
    assert f"hottest: {names[-1]} 57 C" in status_line(status) and len(status_line(status)) < 500


@pytest.mark.parametrize("simulated", [False, True])
def test_a_plain_line_gives_only_the_servos_own_angles(simulated):
    status = status_after(Started("transfer", "arm", "servo"), State("learning", "on"), *busy(list("abc")))
    status.take(Motion(list("abc"), [0.0, 0.0, 42.0], [0.0] * 3, [[-60, 60]] * 3, simulated=simulated))
    assert ("c, by 42.0 deg" in status_line(status)) != simulated


def test_on_an_arm_up_and_down_choose_the_joint_that_left_and_right_move():
    status, event_bus = status_after(Started("run", "arm", "mock"), *busy(list("abcd"))), EventBus()
    for key in ("right", "down", "down", "left", "up", "up", "up", "right"):
        obey(event_bus, status, key)
    assert list(event_bus.goal_nudges_deg) == [(0, 5), (2, -5), (3, 5)]
    assert any(line.startswith("›d") for line in shown(status))


def test_a_success_rate_from_few_episodes_has_its_count():
    status = status_after(ON_A_SERVO, Score(0, 0, 0, 3.0, 3.0), Score(100, 1, 1.0, 0.5, 3.0, episodes=3))
    assert "100% of 3" in "".join(shown(status)) and "100% of 3" in status_line(status)
