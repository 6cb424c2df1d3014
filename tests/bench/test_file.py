import math
from pathlib import Path

import pytest

from servo_rl import SetupError
from servo_rl.bench.builtin import choose_bench
from servo_rl.bench.file import load_bench, parse_bench
from servo_rl.bench.snapshot import from_snapshot, to_snapshot
from servo_rl.bench.twin import Member, Twin, save_twin
from servo_rl.servos.parameters import Load

BENCH = """\
port = "/dev/ttyUSB0"
baud = 1000000

[[servo]]
name = "elbow"
id = 1
model = "XL330-M288"
zero = 2048
range_deg = [-60, 60]

[servo.load]
mass_kg = 0.08
length_m = 0.10
vertical = true

[limits]
max_speed_deg_s = 180
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "bench.toml").write_text(BENCH)
    return tmp_path / "bench.toml"


def test_degrees_become_radians_and_the_load_is_lumped(path):
    bench = load_bench(path)
    (joint,) = bench.joints
    assert (joint.low_rad, joint.high_rad) == pytest.approx((-math.pi / 3, math.pi / 3))
    assert joint.load.inertia_kg_m2 == pytest.approx(0.0008)
    assert joint.load.gravity_nm == pytest.approx(0.07845, rel=1e-3)
    assert (bench.rate_hz, bench.limits.max_effort, bench.limits.max_temp_c) == (25, 0.5, 60)


def test_the_port_flag_overrides_the_file(path):
    assert choose_bench(path, "lever", "servo", port="COM3").port == "COM3"


@pytest.mark.parametrize(("model", "baud"), [("XL330-M288", 57600), ("STS3215", 1_000_000)])
def test_baud_defaults_to_the_factory_setting(model, baud):
    assert parse_bench({"servo": [{"model": model, "range_deg": [-30, 30]}]}).baud == baud


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + BENCH,
        BENCH.replace("\n", "\r\n"),
        BENCH.replace("\n", "  \n\n"),
        BENCH.replace("XL330-M288", "xl330-m288-t"),
        BENCH.replace("max_speed_deg_s = 180", "max_speed_deg_s = 180.0"),
    ],
)
def test_a_file_saved_another_way_is_the_same_bench(path, saved):
    clean = load_bench(path)
    path.write_bytes(saved.encode())
    assert load_bench(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("range_deg", "range_dge", "Did you mean 'range_deg'"),
        ("mass_kg", "Mass_KG", "Did you mean 'mass_kg'"),
        ("zero = 2048", "torque_s = 30", "Move torque_s under [budget]"),
        ("max_speed_deg_s = 180", "rate_hz = 50", "top of the file"),
        ("XL330-M288", "XL330-M228", "Did you mean 'XL330-M288'"),
        ("[-60, 60]", "[60, -60]", "lower end first"),
        ("[-60, 60]", "[-60, nan]", "finite"),
        ("zero = 2048", "zero = 5000", "0 to 4095"),
        ("zero = 2048", "continuous = true", "either range_deg"),
        ("max_speed_deg_s = 180", "max_effort = 50", "limits.max_effort = 50"),
        ("max_speed_deg_s = 180", "max_temp_c = 90", "cut-off"),
        ("baud = 1000000", "supply_v = 12", "rating"),
        ("baud = 1000000", "format_version = 2", "Upgrade servo-rl"),
        ("length_m = 0.10", "", "length_m"),
        ("0.08", "0,08", "decimals a point"),
        ("[[servo]]", "[servo]", "double brackets"),
        ('model = "XL330-M288"', "", "servo[1].model is missing"),
        ("id = 1", 'twin = "gone.json"', "gone.json"),
        ("id = 1", "gains = { p = 1000, d = -1 }", "gains.d"),
    ],
)
def test_a_mistake_names_the_file_and_the_remedy(path, old, new, expected):
    path.write_text(BENCH.replace(old, new))
    with pytest.raises(SetupError) as error:
        load_bench(path)
    assert str(path) in str(error.value)
    assert expected in str(error.value)


@pytest.mark.parametrize(
    ("content", "expected"), [(BENCH.encode("utf-16"), "UTF-8"), (b"#" * 2_000_000, "over 1 MB")], ids=["utf16", "huge"]
)
def test_a_file_that_is_not_plain_text_is_refused(path, content, expected):
    path.write_bytes(content)
    with pytest.raises(SetupError, match=expected):
        load_bench(path)


def test_gains_must_fit_the_model():
    with pytest.raises(SetupError, match=r"gains\.p = 800"):
        parse_bench({"servo": [{"model": "STS3215", "range_deg": [-30, 30], "gains": {"p": 800}}]})


def test_two_servos_need_their_own_ids():
    servo = {"model": "XL330-M288", "range_deg": [-30, 30]}
    with pytest.raises(SetupError, match="its own id"):
        parse_bench({"servo": [servo | {"name": "a"}, servo | {"name": "b"}]})


def test_a_twin_is_found_beside_the_file_and_overrides_the_load(path):
    actuator = load_bench(path).joints[0].actuator._replace(kt_nm_a=0.4)
    save_twin(Twin("XL330-M288", (Member(actuator, Load(0.001, 0.1)),), 0.2), path.with_name("elbow.twin.json"))
    path.write_text(BENCH.replace("id = 1", 'twin = "elbow.twin.json"'))
    bench = load_bench(path)
    assert (bench.joints[0].actuator.kt_nm_a, bench.joints[0].load.gravity_nm) == (0.4, 0.1)
    assert from_snapshot(to_snapshot(bench)).joints == bench.joints


def test_every_example_bench_loads():
    root = Path(__file__).parents[2]
    paths = [path for folder in ("hardware", "sim", "calibration") for path in (root / folder).rglob("*.toml")]
    assert len(paths) >= 3
    assert all(load_bench(path).joints for path in paths)


def two_servos(first=None, **keys):
    servos = [{"name": name, "id": id_, "model": "STS3215", "range_deg": [-90, 90]} for id_, name in enumerate("ab")]
    return parse_bench({"servo": [servos[0] | (first or {}), servos[1]], **keys})


def test_a_servo_may_have_limits_a_rest_angle_and_a_hold_of_its_own():
    own = {"max_effort": 0.2, "max_speed_deg_s": 90, "max_temp_c": 50, "rest_deg": -92.5, "hold": True, "supply_v": 5}
    bench = two_servos(own, limits={"max_effort": 0.7}, workspace={"table_m": -0.1, "touched": True})
    for each in (bench, from_snapshot(to_snapshot(bench))):
        assert each.max_effort.tolist() == [0.2, 0.7] and each.held.tolist() == [True, False]
        assert each.max_speed_rad_s == pytest.approx([math.pi / 2, math.pi])
        assert [(joint.limits.max_temp_c, joint.supply_v) for joint in each.joints] == [(50, 5), (60, 7.4)]
        assert each.resting_rad == pytest.approx([math.radians(-92.5), 0])
        assert (each.table_m, each.touched) == (-0.1, True)


@pytest.mark.parametrize(
    ("first", "keys", "words"),
    [
        ({"rest_deg": 94}, {}, "over 3° outside"),
        ({"range_deg": [-200, 200]}, {}, "over a turn"),
        ({"model": "AX-12A", "zero": 100}, {}, "rollover"),
        ({}, {"workspace": {"table_m": True}}, "workspace.table_m = True: it should be a height"),
        ({}, {"workspace": {"table_m": math.nan}}, "or false for none"),
    ],
)
def test_an_arms_keys_are_checked(first, keys, words):
    with pytest.raises(SetupError, match=words):
        two_servos(first, **keys)


def test_a_range_may_cross_the_rollover():
    crossing, plain = two_servos({"zero": 100, "direction": -1}).joints
    assert crossing.counts_at(crossing.low_rad, crossing.high_rad) == pytest.approx((-924, 1124))
    assert crossing.crosses_rollover and not plain.crosses_rollover
