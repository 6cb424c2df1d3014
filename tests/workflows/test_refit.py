"""What `transfer` does after a slow try in which the servo strays from its twin."""

from dataclasses import replace
from pathlib import Path

import pytest

from servo_rl.bench.file import load_bench
from servo_rl.emulator import EmulatedBus
from servo_rl.env.backends import BackendFactory
from servo_rl.event_bus import EventBus, Quit
from servo_rl.events import Stage
from servo_rl.workflows.identify import identify_and_store
from servo_rl.workflows.transfer import TransferRequest, transfer
from tests.commands import BENCH

SLOW_TRY = "try on the servo at reduced speed"
PAN_TILT = '[[servo]]\nmodel = "XL330-M288"\nid = 1\nrange_deg = [-60, 60]\n'
PAN_TILT += PAN_TILT.replace("id = 1", "id = 2")


class PullingCable(EventBus):
    """Pulls on the emulated shafts while `pulls` is true of the stages so far."""

    def __init__(self, bus, pulls, quit_at):
        super().__init__()
        self.bus, self.pulls, self.quit_at = bus, pulls, quit_at
        self.stages, self.logs_before = [], []

    def emit(self, event):
        if isinstance(event, Stage):
            self.stages.append(event.name)
            self.logs_before.append(len(list(Path("run/logs").glob("*.json"))))
            self.bus.extra_torque_nm = (lambda angle_rad, *_: -0.12 * angle_rad) if self.pulls(self.stages) else None
            if event.name == self.quit_at:
                self.quitting.set()


def in_first_slow_try(stages):
    return stages[-1] == SLOW_TRY and stages.count(SLOW_TRY) == 1


def identified(text):
    Path("bench.toml").write_text(text)
    identify_and_store(load_bench("bench.toml"), BackendFactory("mock"))
    return load_bench("bench.toml")


def transfer_with_cable(bench, pulls, quit_at=None):
    cable = PullingCable(EmulatedBus.from_bench(bench), pulls, quit_at)
    request = TransferRequest("reach", bench, episodes=3, out=Path("run"))
    return transfer(request, BackendFactory("mock", cable, cable.bus)), cable


@pytest.fixture(autouse=True)
def no_second_engine(monkeypatch):
    monkeypatch.setattr("servo_rl.workflows.transfer.ENGINES", ())


def test_a_refit_that_replays_the_logs_better_is_entered_in_the_bench_file():
    bench = identified(BENCH)
    (joint,) = bench.joints
    passes_the_check = replace(bench, joints=(replace(joint, twin=replace(joint.twin, mae_deg=10.0)),))
    with pytest.raises(Quit):  # the later rounds are not needed
        transfer_with_cable(passes_the_check, lambda _: True, quit_at="refit the twin")
    entered = load_bench("bench.toml").joints[0].twin
    assert entered.load.gravity_nm > 1.5 * joint.twin.load.gravity_nm  # the cable pulls as a weight would


def test_a_refit_that_is_no_better_is_dropped_and_the_advice_says_that_the_servo_strayed(monkeypatch):
    bench = identified(BENCH)
    before = Path("bench.toml").read_text()
    monkeypatch.setattr("servo_rl.workflows.identify.fit_twin", lambda logs, start, **_: replace(start, mae_deg=3.0))
    result, _ = transfer_with_cable(bench, lambda stages: stages[-1] == SLOW_TRY)
    assert (result.stopped, result.solved) == ("rounds", False)
    assert "strayed from its twin at reduced speed" in result.advice
    assert result.bench.joints[0].twin == bench.joints[0].twin
    assert Path("bench.toml").read_text() == before


def test_several_joints_are_identified_again_and_their_episodes_are_not_kept_for_fitting():
    result, cable = transfer_with_cable(identified(PAN_TILT), in_first_slow_try)
    first_try = cable.stages.index(SLOW_TRY)
    assert cable.stages[first_try + 1] == "identify in position control"
    assert cable.logs_before[first_try + 1] == cable.logs_before[first_try] > 0
    assert cable.logs_before[-1] == cable.logs_before[cable.stages.index(SLOW_TRY, first_try + 1)]
    assert result.solved
