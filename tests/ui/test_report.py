import base64
import json
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest

from servo_rl import events
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Evaluator
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.event_bus import EventBus
from servo_rl.policy import Network, Policy
from servo_rl.policy.file import save_policy
from servo_rl.tasks import TASKS
from servo_rl.ui.charts import policy_maps
from servo_rl.ui.report import write_report
from servo_rl.workflows.result import Result
from servo_rl.workflows.run_folder import RunFolder
from tests.commands import invoke
from tests.contacts import so101
from tests.policies import linear_policy, random_policy

HOSTILE = "_<script>alert(1)</script> $x^{ 肘"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.words = set(), [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.words.append(data)

    @property
    def charts(self):
        """The words in each."""
        drawings = (base64.b64decode(link.partition(",")[2]) for link in self.links if link.startswith("data:"))
        return [" ".join(ElementTree.fromstring(svg).itertext()) for svg in drawings]


def make_run(path, task="track", name="elbow", places=("fast",)):
    policy = random_policy(task)
    joints = (replace(policy.bench.joints[0], name=name), *policy.bench.joints[1:])
    policy = replace(policy, bench=replace(policy.bench, joints=joints))
    folder = RunFolder.create(path, task, command="transfer", task=task, backend="mock", settings={"gamma": 0.99995})
    save_policy(policy, folder.policy_path)
    evaluator = Evaluator(policy.task_for(policy.bench), policy.bench, BackendFactory("fast"), episodes=1, seed=0)
    comparison = evaluator.compare(policy.network)
    for place in places:
        folder.add_evaluation(place, comparison)
    return folder, policy, comparison


def test_a_whole_run_is_told_in_one_file_where_names_stay_text(tmp_path):
    folder, policy, comparison = make_run(tmp_path / "run", name=HOSTILE, places=("fast", "mock", "twin"))
    for steps in (0, 50, 900, 1000, 20000, 30000, 40000):
        save_policy(policy, folder.path / "stages" / f"{steps}.safetensors")
    fit = {"held_out_mae_deg": 0.123, "time_s": [0, 1], "measured_deg": [0, 5], "simulated_deg": [0, 4]}
    folder.update(twin_fit={HOSTILE: fit}, wear={HOSTILE: {"travel_deg": 4321.4, "reversals": 77}})
    event_bus = EventBus()
    with pytest.raises(SafetyStop), folder.recording(event_bus, events.Started("transfer", "track", "mock"), Result()):
        for stage in ("train", "fine-tune"):
            event_bus.emit(events.Stage(stage))
            for steps in (0, 100):
                event_bus.emit(events.Score(steps, 1.0, 0.5, 2.0, 4.0))
        event_bus.emit(events.ServoHealth(HOSTILE, 52, 60, 5, 0.1, 10, 100))
        event_bus.emit(events.Notice("The supply sagged.", "warning"))
        event_bus.emit(events.State("stopped", "off"))
        raise SafetyStop("jam", f"{HOSTILE} is jammed.")

    page = Page(write_report([folder.path]))

    assert not page.tags & {"script", "link", "iframe"}
    assert all(link.startswith("data:image/svg+xml") for link in page.links)
    for expected in (
        f"{comparison.policy.mean_error_deg:.2f}° mean error",
        f"{comparison.stock.mean_error_deg:.2f}° with the stock controller",
        "success on the emulated servo",
        "No hardware moved",
        "off by 0.12°",
        f"{HOSTILE} 4,321 77",
        "warning The supply sagged.",
        f"stopped {HOSTILE} is jammed.",
        "TORQUE OFF",
        "52 °C",
        "gamma 0.99995",
    ):
        assert expected in page.text
    stock, learning, maps, transfer, twin = page.charts
    assert HOSTILE in stock
    assert all(word in learning for word in ("train", "fine-tune", "stock controller"))
    assert all(word in maps for word in ("at step 0", "at step 900", "at step 20,000", "final policy"))
    assert "simulator" in transfer
    assert "measured" in twin


def test_several_runs_of_any_task_are_compared(tmp_path):
    folders = [make_run(tmp_path / task, task)[0].path for task in ("reach", "swingup", "arm")]
    result = invoke("report", *folders, "--json")
    assert json.loads(result.stdout) == {"report": str(folders[0] / "comparison.html")}
    page = Page(folders[0] / "comparison.html")
    assert "3 runs compared" in page.text
    assert all(page.text.count(str(folder)) >= 2 for folder in folders)
    assert len(page.charts) == 6


def test_a_bare_folder_with_a_damaged_policy_is_reported_without_torch(tmp_path):
    folder = RunFolder.create(tmp_path / "run", "run")
    folder.policy_path.write_bytes(b"rubbish")
    program = "import sys; sys.modules.update(torch=None, numba=None); from servo_rl.cli import main; main()"
    subprocess.run([sys.executable, "-c", program, "report", folder.path], check=True)
    text = Page(folder.path / "report.html").text
    assert "is damaged" in text
    assert "no record of events" in text


def test_only_a_report_is_overwritten(tmp_path):
    folder = RunFolder.create(tmp_path / "run", "run")
    record = (folder.path / "run.json").read_text()
    assert write_report([folder.path]) == write_report([folder.path])
    with pytest.raises(SetupError, match="left alone"):
        write_report([folder.path], folder.path / "run.json")
    assert (folder.path / "run.json").read_text() == record


@pytest.mark.parametrize(
    "damage", [{"evaluations": {"fast": {"policy": 1}}}, {"result": 3}, {"twin_fit": {"elbow": None}}]
)
def test_a_damaged_record_gets_one_clear_message(tmp_path, damage):
    folder = RunFolder.create(tmp_path / "run", "run", **damage)
    with pytest.raises(SetupError, match=r"run\.json is damaged"):
        write_report([folder.path])


@pytest.mark.parametrize("task", TASKS)
def test_each_joint_of_each_task_has_a_map(task):
    figure = policy_maps({"one": random_policy(task), "two": random_policy(task)})
    assert sum(len(axes.images) for axes in figure.axes) == 2 * len(random_policy(task).bench.joints)


def test_a_map_has_position_across_and_goal_up():
    (image,) = policy_maps({"copies the goal": linear_policy("reach", goal=1.0)}).axes[0].images
    actions = np.asarray(image.get_array())
    assert image.origin == "lower"
    assert image.get_extent() == pytest.approx([-60, 60, -60, 60])
    np.testing.assert_allclose(actions, np.linspace(-1, 1, len(actions))[:, None] * np.ones_like(actions), atol=1e-6)


def test_a_comparison_says_what_differs_and_what_each_run_cost(tmp_path):
    folders = [make_run(tmp_path / name)[0] for name in "ab"]
    for folder, gamma, steps in zip(folders, (0.9, 0.95), (1000, 2500), strict=True):
        folder.update(settings={"gamma": gamma, "n_envs": 8})
        event_bus = EventBus()
        with folder.recording(event_bus, events.Started("transfer", "track", "mock"), Result()):
            for at in (0, steps, 0, steps):  # two spells of learning
                event_bus.emit(events.Score(at, at / 100, 0.5, 2.0, 4.0))
    text = Page(write_report([folder.path for folder in folders])).text
    table, differences = text.partition("transfer track")[0].split("What differs")
    assert "2,000 20 s" in table and "5,000 50 s" in table and "0% of 1" in table
    assert "settings.gamma 0.9 0.95" in differences and "n_envs" not in differences
    assert "range -60° to 60°" in text and "_rad" not in text


def test_a_lone_policy_of_an_arm_is_evaluated_and_charted_by_its_moving_joints(tmp_path):
    task = TASKS["arm"](so101())
    weights = np.zeros((len(task.layout()), task.joints), np.float32)
    Policy.trained_on(task, Network(((weights, weights[0]),), "tanh", "clip")).save(tmp_path / "arm.safetensors")
    assert invoke("report", tmp_path / "arm.safetensors").exit_code == 0
    page = Page(tmp_path / "arm.report.html")
    assert "mm median tip error, by the encoders" in page.text and "in 200 episodes" in page.text
    assert all("wrist_roll" in chart and "gripper" not in chart for chart in page.charts) and len(page.charts) == 2
