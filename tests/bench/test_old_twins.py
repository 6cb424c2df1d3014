"""Release 0.1.0 fitted an STS3215 with no D gain or acceleration cap. Angles here were simulated by that release."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.bench.snapshot import from_snapshot, to_snapshot
from servo_rl.bench.twin import load_twin, save_twin
from servo_rl.env.backends import open_backend
from servo_rl.recording import Log
from servo_rl.servos.models import Gains
from servo_rl.sysid.replay import replay

SERVO = {
    "kt_nm_a": 1.2116, "resistance_ohm": 2.6762, "armature_kg_m2": 0.028403, "viscous_nm_s": 0.059085,
    "coulomb_nm": 0.052393, "derivative_duty_s": 0.004,
}  # fmt: skip
LOAD = {"inertia_kg_m2": 0.002, "gravity_nm": 0.1, "offset_rad": 0.0, "coupling_kg_m2": 0.0}
NO_LOAD = dict.fromkeys(LOAD, 0.0)
GOALS_RAD = np.repeat([0.0, 0.5, -0.2], [1, 4, 4])
SIMULATED_DEG = [4.435, 19.767, 31.12, 29.564, 23.477, 8.643, -6.167, -13.83]
REPLAYED_DEG = [4.435, 19.767, 31.12, 29.564, 23.477, 8.643, -6.167]


def twin_file(folder, model="STS3215"):
    twin = {"format_version": 1, "model": model, "mae_deg": 0.3, "emulated": False, "rig": NO_LOAD}
    (folder / "twin.json").write_text(json.dumps(twin | {"ensemble": [{"servo": SERVO, "load": LOAD}]}))
    return folder / "twin.json"


def from_file(folder, model="STS3215"):
    twin_file(folder, model)
    servo = f'model = "{model}"\nrange_deg = [-90, 90]\ntwin = "twin.json"\n'
    (folder / "bench.toml").write_text("supply_v = 7.4\n[[servo]]\n" + servo)
    return load_bench(folder / "bench.toml")


def from_policy_or_run(_, model="STS3215"):
    joint = {
        "name": "elbow", "id": 1, "zero": 2048, "direction": 1, "supply_v": 7.4, "link_m": 0.0, "supported": False,
        "model": model, "range_rad": [-math.pi / 2, math.pi / 2], "gains": {"p": 32, "i": 0, "d": 32},
        "declared_load": NO_LOAD, "twin": {"servo": SERVO, "load": LOAD, "mae_deg": 0.3, "emulated": False},
    }  # fmt: skip
    limits = {"max_speed_rad_s": math.pi, "max_effort": 0.5, "max_temp_c": 60.0}
    budget = {"travel_deg": 200000.0, "reversals": 20000, "torque_s": 14400.0, "stalled_s": 120.0}
    return from_snapshot({"rate_hz": 25.0, "baud": 1000000, "limits": limits, "budget": budget, "joints": [joint]})


def simulated_deg(bench):
    """Without the shield, which is no part of a twin."""
    simulator, angles_deg = open_backend("fast", bench, "position").simulator, []
    simulator.servos.firmware["profile_speed_rad_s"] = 3.0
    for goal_rad in GOALS_RAD:
        simulator.send(np.full((1, 1), goal_rad), np.ones((1, 1)))
        simulator.advance(0.08)
        angles_deg.append(math.degrees(simulator.angle_rad[0, 0]))
    return angles_deg[1:]


def replayed_deg(twin):
    ones = np.ones(len(GOALS_RAD))
    columns = 0.08 * np.arange(len(ones)), 0 * ones, GOALS_RAD, ones, ones > 0
    log = Log(twin.model, "position", Gains(32, 0, 32), 7.4, 3.0, None, *columns)
    return np.degrees(replay(twin, [log]).traces[0].simulated_rad[2:]).tolist()


@pytest.mark.parametrize("model", ["STS3215", "STS3215-12V"])
@pytest.mark.parametrize("stored", [from_file, from_policy_or_run])
def test_it_moves_as_it_did_even_once_it_is_stored_again(stored, model, tmp_path):
    bench = stored(tmp_path, model)
    for each in (bench, from_snapshot(to_snapshot(bench))):
        assert simulated_deg(each) == pytest.approx(SIMULATED_DEG, abs=0.002)
        assert each.joints[0].loop_gains[2] == 0


@pytest.mark.parametrize("model", ["STS3215", "STS3032"])
def test_it_replays_a_log_as_it_did_even_once_it_is_saved_again(model, tmp_path):
    path = twin_file(tmp_path, model)
    assert replayed_deg(load_twin(path)) == pytest.approx(REPLAYED_DEG, abs=0.002)
    save_twin(load_twin(path), path)
    assert json.loads(path.read_text())["format_version"] == 4
    assert replayed_deg(load_twin(path)) == pytest.approx(REPLAYED_DEG, abs=0.002)


def test_a_new_twin_and_an_old_one_of_another_servo_keep_the_firmware_apart(tmp_path):
    assert load_twin(twin_file(tmp_path, "MX-64")).actuator.lumps_firmware == 0
    old = load_twin(path := twin_file(tmp_path))
    member = old.members[0]._replace(actuator=old.actuator._replace(lumps_firmware=0.0))
    save_twin(replace(old, members=(member,)), path)
    assert replayed_deg(load_twin(path)) != pytest.approx(REPLAYED_DEG, abs=1)
