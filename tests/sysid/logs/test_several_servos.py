"""Logs with several servos in them, as CSV and as LeRobot data sets, and what a board prints among its rows."""

import sys

import numpy as np
import pytest

from servo_rl.bench.file import load_bench
from servo_rl.errors import SetupError
from servo_rl.sysid.logs.facts import Facts
from servo_rl.sysid.logs.read import read_logs, read_recordings
from tests.arms import SO101_JOINTS, so101
from tests.sysid.rigs import bench_file, write_csv, write_data_set

BENCH = so101()
TIME_S = 0.02 * np.arange(40)
GOALS_DEG = 20 + 15 * np.sin(3 * TIME_S[:, None] + np.arange(6))
ANGLES_DEG = np.rint((GOALS_DEG - 1) / (360 / 4095)) * (360 / 4095)
FACTS = Facts(model="STS3215-12V", kp=16.0, supply_v=12.0)


def assert_is_the_sample(recording, names=SO101_JOINTS):
    assert list(recording) == list(names)
    for name, log in recording.items():
        expected_deg = np.array([GOALS_DEG, ANGLES_DEG])[..., SO101_JOINTS.index(name)]
        assert np.degrees([log.setpoint, log.angle_rad]) == pytest.approx(expected_deg, abs=1e-3)
        assert log.time_s == pytest.approx(TIME_S, abs=1e-6)
        assert (log.model, log.gains.p, log.supply_v) == ("STS3215-12V", 16, 12.0)


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "arm.csv", TIME_S, GOALS_DEG, ANGLES_DEG)


def rewritten(path, change):
    names, *rows = path.read_text().splitlines()
    path.write_bytes("\n".join(change(names, rows)).encode("latin-1"))
    return path


@pytest.mark.parametrize(
    "style", ["{name}.{key}_deg", "{name}_{key} (deg)", "{key}_deg_{name}", "{key}{id}_deg", "S{id} {key} deg"]
)
def test_a_servo_may_be_named_first_or_last_or_by_its_id(table, style):
    columns = [
        style.format(name=name, key=key, id=at) for at, name in enumerate(SO101_JOINTS, 1) for key in ("goal", "angle")
    ]
    rewritten(table, lambda _, rows: [",".join(["time_s", *columns]), *rows])
    assert_is_the_sample(read_recordings([table], BENCH)[table])


def test_the_bench_gives_the_facts_and_a_header_or_a_flag_overrides_it(table):
    log = read_recordings([table], BENCH)[table]["elbow_flex"]
    assert log.gains == (16, 0, 32) and log.profile_acceleration_rad_s2 == pytest.approx(39, abs=0.1)
    rewritten(table, lambda names, rows: ["# kp: 24, supply_v: 11", names, *rows])
    log = read_recordings([table], BENCH, Facts(supply_v=10.0))[table]["elbow_flex"]
    assert (log.gains, log.supply_v) == ((24, 0, 32), 10.0)


def test_counts_are_those_that_the_calibrated_servo_reports(tmp_path):
    bench = load_bench(bench_file(tmp_path, servo="zero = 4000\nhoming_offset = 1900\ndirection = -1\n"))
    path = write_csv(tmp_path / "a.csv", TIME_S, *(2100 - each * 4096 / 360 for each in (GOALS_DEG, ANGLES_DEG)))
    rewritten(path, lambda names, rows: [names.replace("_deg", "_counts"), *rows])
    assert_is_the_sample(read_recordings([path], bench)[path])


def test_one_servo_of_several_needs_no_bench(table):
    (log,) = read_logs([table], FACTS, servo="elbow_flex").values()
    assert_is_the_sample({log.joint_name: log}, ["elbow_flex"])
    with pytest.raises(SetupError, match=r"several servos.*--bench.*--servo"):
        read_logs([table], FACTS)


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("elbow_flex.", "elbow.", "no servo named 'elbow', and this log has no elbow_flex"),
        ("elbow_flex.goal_deg", "note", "only some of elbow_flex's columns"),
        ("wrist_roll.", "4.", "'wrist_flex' under two names"),
        ("elbow_flex.angle_deg", "elbow_flex.angle", "'elbow_flex.angle' names no unit"),
    ],
)
def test_columns_that_do_not_match_the_bench_are_refused(table, old, new, named):
    with pytest.raises(SetupError, match=named):
        read_recordings([rewritten(table, lambda names, rows: [names.replace(old, new), *rows])], BENCH)


BOOT = [
    '\xff\x00"\x8c,\xfe,,l\x9c',
    "rst:0x1 (POWERON_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)",
    "clk_drv:0x00,q_drv:0x00,d_drv:0x00,cs0_drv:0x00,hd_drv:0x00,wp_drv:0x00",
    "entry 0x400805e4",
]
ERRORS = ["[TxRxResult] There is no status packet!", '"Error, id 3', "0.3,ERROR,timeout", "E (1234) uart: overflow"]
ERRORS += ['error: id=3, code=-3001, "retry']


def test_a_boards_noise_is_left_out_and_counted(table):
    rewritten(table, lambda names, rows: [*BOOT, names, ERRORS[0], *rows[:16], *ERRORS, *rows[16:], *BOOT])
    recording = read_recordings([table], BENCH)[table]
    assert_is_the_sample(recording)
    assert recording["elbow_flex"].skipped_lines == 1 + len(ERRORS) + len(BOOT)


@pytest.mark.parametrize("broken", ["0.3,20.0,19.5,21.0", "0.3," + "20.0," * 11 + "1[ERR]", "0.3," * 13 + "no reply"])
def test_a_row_that_is_cut_short_or_holds_a_message_is_left_out(table, broken):
    rewritten(table, lambda names, rows: [names, *rows[:16], broken, *rows[16:]])
    recording = read_recordings([table], BENCH)[table]
    assert_is_the_sample(recording)
    assert recording["elbow_flex"].skipped_lines == 1


def test_what_a_board_says_as_it_boots_is_no_fact_about_the_servo(table):
    boot = ["Model: ESP32-D0WDQ6", "Voltage: OK", *(f"probing id {each}" for each in range(253))]
    rewritten(table, lambda names, rows: ["# model: STS3215-12V", *boot, names, *rows])
    assert_is_the_sample(read_recordings([table], BENCH)[table])


def test_a_restart_of_the_board_starts_another_recording(table):
    rewritten(
        table, lambda names, rows: [names, *rows[-3:], *BOOT, names, *rows, rows[-1][:30] + BOOT[1], *BOOT, *rows]
    )
    recordings = read_recordings([table], BENCH)
    assert [path.name for path in recordings] == ["arm.csv#1", "arm.csv#2"]
    for recording in recordings.values():
        assert_is_the_sample(recording)


def test_a_failed_first_read_of_one_servo_cuts_that_row_from_all(tmp_path):
    angles_deg = ANGLES_DEG.copy()
    angles_deg[[0, 20], [2, 3]] = -180
    (recording,) = read_recordings([write_csv(tmp_path / "a.csv", TIME_S, GOALS_DEG, angles_deg)], BENCH).values()
    assert all(log.time_s == pytest.approx(TIME_S[1:]) for log in recording.values())
    assert [log.failed_reads for log in recording.values()] == [0, 0, 1, 1, 0, 0]


def in_lerobot_units(values_deg, percent, ranges_deg=None):
    low_deg, high_deg = np.degrees(BENCH.ranges_rad) if ranges_deg is None else ranges_deg
    shares = (values_deg - low_deg) / (high_deg - low_deg)
    return np.column_stack([(200 * shares - 100 if percent else values_deg)[:, :5], 100 * shares[:, 5]])


def data_set(folder, percent=False, version=3, ranges_deg=None):
    pytest.importorskip("pyarrow")
    episode = TIME_S, *(in_lerobot_units(each, percent, ranges_deg) for each in (GOALS_DEG, ANGLES_DEG))
    return write_data_set(folder / "set", [episode] * 2, version)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("unit", [None, "deg", "percent"])
def test_each_episode_of_a_data_set_is_a_recording(tmp_path, version, unit):
    folder = data_set(tmp_path, unit == "percent", version)
    recordings = read_recordings([folder], BENCH, Facts(angle_unit=unit))
    assert [path.name for path in recordings] == ["set#episode-0", "set#episode-1"]
    for recording in (
        *recordings.values(),
        *read_recordings(folder.rglob("*.parquet"), BENCH, Facts(angle_unit=unit)).values(),
    ):
        assert_is_the_sample(recording)


def test_percent_is_of_the_calibrated_range_though_the_description_narrows_it(tmp_path):
    bench = load_bench(bench_file(tmp_path, servo="range_deg = [-120, 130]\n"))
    folder = data_set(tmp_path, percent=True, ranges_deg=(-120, 130))
    assert_is_the_sample(next(iter(read_recordings([folder], bench, Facts(angle_unit="percent")).values())))


def test_angles_that_no_encoder_has_rounded_are_in_degrees(tmp_path):
    pytest.importorskip("pyarrow")
    folder = write_data_set(tmp_path / "set", [(TIME_S, GOALS_DEG, GOALS_DEG - 1)], 3)
    (recording,) = read_recordings([folder], BENCH).values()
    assert np.degrees(recording["elbow_flex"].angle_rad) == pytest.approx(GOALS_DEG[:, 2] - 1, abs=1e-3)


def test_recorded_percent_is_never_taken_for_degrees(tmp_path):
    with pytest.raises(SetupError, match="--angle-unit percent"):
        read_recordings([data_set(tmp_path, percent=True)], BENCH)


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("meta/info.json", b"{}", "does not name the 6 joints"),
        ("data/chunk-000/file-000.parquet", b"version https://git-lfs", "cannot be read as frames"),
    ],
)
def test_a_damaged_data_set_is_refused(tmp_path, file, content, named):
    folder = data_set(tmp_path)
    (folder / file).write_bytes(content)
    with pytest.raises(SetupError, match=named):
        read_recordings([folder], BENCH)


@pytest.mark.parametrize("name", ["", "data/chunk-000/file-000.parquet", "data/chunk-000"])
def test_without_the_extra_the_advice_names_it(tmp_path, monkeypatch, name):
    folder = data_set(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(SetupError, match=r"pip install .*\[parquet\]"):
        read_logs([folder / name])
