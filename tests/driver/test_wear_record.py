"""The lasting record of wear: nothing is lost, counted twice, or given back early."""

import datetime
import os
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from servo_rl.bench.file import parse_bench
from servo_rl.errors import SafetyStop, SetupError
from servo_rl.safety import wear_place, wear_record
from servo_rl.safety.wear import Wear, WearMeter
from servo_rl.safety.wear_record import WearRecorder, add_wear, wear_summary
from servo_rl.safety.wear_store import record_path
from tests.commands import BENCH, outcome_of
from tests.emulated_arm import so101

HOUR_S = 3600
DEFAULT_NAME = "XL330-M288 id 1"


def bench_of(name="elbow", port=None, path=None):
    servo = {"name": name, "model": "XL330-M288", "range_deg": [-60, 60]}
    return replace(
        parse_bench({"servo": [servo], "budget": {"travel_deg": 1000.0}}), port=port and str(port), path=path
    )


ELBOW = bench_of()


@contextmanager
def connection(bench):
    """Yields the meter of a run that is being recorded."""
    meter = WearMeter(bench, 0)
    with closing(WearRecorder(bench, {bench.joints[0].name: meter}, pytest.fail)):
        yield meter


def spend(bench, travel_deg):
    with connection(bench) as meter:
        meter.wear.travel_deg += travel_deg


def travel_deg(bench=ELBOW):
    """In all, and today."""
    (summary,) = wear_summary(bench).values()
    return summary["travel_deg"], summary["today"]["travel_deg"]


def is_spent(bench=ELBOW):
    with connection(bench) as meter:
        try:
            meter.check_budget()
        except SafetyStop:
            return True
    return False


def edit(*statements):
    record_path().parent.mkdir(exist_ok=True)
    with closing(sqlite3.connect(record_path())) as database, database:
        for statement in statements:
            database.execute(statement)


def write_version_1(*rows):
    """Each row is a name, a date and a travel."""
    columns = "travel_deg, reversals, torque_s, heat_j, stalled_s, peak_temp_c"
    edit(
        f"CREATE TABLE wear (name TEXT, day TEXT, {columns}, PRIMARY KEY (name, day))",
        "PRAGMA user_version = 1",
        *(
            f"INSERT INTO wear VALUES ('{name}', '{day}', {travel}, 2, 3.0, 4.0, 5.0, 36.0)"
            for name, day, travel in rows
        ),
    )


@contextmanager
def another_program(begin):
    with closing(sqlite3.connect(record_path(), isolation_level=None)) as database:
        database.execute(begin)
        database.execute("SELECT * FROM wear").fetchall()
        yield


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(s=1_800_000_000.0)
    monkeypatch.setattr(wear_record, "time", SimpleNamespace(time=lambda: now.s))
    return now


def test_concurrent_runs_lose_nothing():
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda peak: add_wear({"elbow": Wear(10.0, 1, peak_temp_c=peak)}), range(20)))
    summary = wear_summary(ELBOW)["elbow"]
    assert (summary["travel_deg"], summary["reversals"], summary["peak_temp_c"]) == (200, 20, 19)


@pytest.mark.parametrize("begin", ["BEGIN", "BEGIN IMMEDIATE"])
@pytest.mark.parametrize("released", [False, True])
def test_wear_counts_while_another_program_holds_the_record_and_only_once_afterwards(begin, released):
    write_version_1(("elbow", datetime.date.today(), 100)) if released else spend(ELBOW, 100)
    with another_program(begin):
        spend(ELBOW, 500)
        spend(ELBOW, 400)
        assert travel_deg() == (1000, 1000) and is_spent()
    assert is_spent() and travel_deg() == (1000, 1000)
    assert not list(record_path().with_suffix(".waiting").iterdir())


def test_a_lock_that_begins_in_a_run_and_outlasts_it_loses_nothing(monkeypatch):
    monkeypatch.setattr(wear_record, "SAVE_EVERY_S", 0.01)
    monkeypatch.setattr(wear_record, "PATIENCE_S", 0.01)
    run = connection(ELBOW)
    meter = run.__enter__()
    meter.wear.travel_deg = 300.0
    while travel_deg() != (300, 300):
        time.sleep(0.01)
    with another_program("BEGIN EXCLUSIVE"):
        meter.wear.travel_deg = 1000.0
        run.__exit__(None, None, None)
        with pytest.raises(SetupError, match="Another program has locked"):  # what is left of the budget is unknown
            spend(ELBOW, 1)
    assert travel_deg() == (1000, 1000) and is_spent()


def test_a_budget_comes_back_after_24_hours_and_the_totals_stay(clock):
    spend(ELBOW, 700)
    spend(bench_of("other'; --"), 5)
    clock.s += 20 * HOUR_S
    spend(ELBOW, 300)
    clock.s += 3.9 * HOUR_S
    assert is_spent()
    clock.s += 0.3 * HOUR_S
    assert not is_spent() and travel_deg() == (1000, 300)


def test_a_long_run_is_counted_once_even_if_the_clock_is_set_back(clock, monkeypatch):
    monkeypatch.setattr(wear_record, "SAVE_EVERY_S", 0.01)
    with connection(ELBOW) as meter:
        for change_s in (0, HOUR_S, -HOUR_S):
            clock.s += change_s
            meter.wear.travel_deg += 100
            while travel_deg()[0] < meter.wear.travel_deg:
                time.sleep(0.01)
    assert travel_deg() == (300, 300) and meter.today.travel_deg == 300


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="needs to change the time zone")
@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("spent_in", "used_in"), [("WEST+12", "EAST-14"), ("EAST-14", "WEST+12")])
def test_another_time_zone_gives_nothing_back(released, spent_in, used_in):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", spent_in)
            time.tzset()
            write_version_1(("elbow", datetime.date.today(), 1000)) if released else spend(ELBOW, 1000)
            patch.setenv("TZ", used_in)
            time.tzset()
            assert is_spent() and travel_deg() == (1000, 1000)
    finally:
        time.tzset()


def test_a_record_of_version_1_is_migrated_whole(clock):
    today = datetime.datetime.fromtimestamp(clock.s, datetime.UTC).date()
    days = [today - datetime.timedelta(back) for back in (400, 1, 0)]
    write_version_1(*(("elbow", day, 100) for day in days), (DEFAULT_NAME, today, 7), ("wrist", days[0], 9))
    os.utime(record_path(), (clock.s - 60, clock.s - 60))
    benches = [ELBOW, bench_of(DEFAULT_NAME, "any-port"), bench_of("wrist")]
    content, before = record_path().read_bytes(), [wear_summary(each) for each in benches]
    assert record_path().read_bytes() == content
    assert [travel_deg(each) for each in benches] == [(300, 100), (7, 7), (9, 0)]
    assert [before[0]["elbow"][key] for key in vars(Wear())] == [300, 6, 9, 12, 15, 36]
    spend(ELBOW, 0)
    assert record_path().read_bytes() != content
    assert [wear_summary(each) for each in benches] == before


def test_unnamed_servos_on_two_ports_have_a_record_each_and_a_named_one_keeps_its_own(tmp_path):
    left, right, link = (tmp_path / name for name in ("ttyUSB0", "ttyUSB1", "by-id"))
    left.touch(), right.touch(), link.symlink_to(left)
    spend(bench_of(DEFAULT_NAME, left, tmp_path / "left.toml"), 1000)
    spend(bench_of("elbow", left), 1000)
    assert not is_spent(bench_of(DEFAULT_NAME, right, tmp_path / "right.toml"))
    assert not is_spent(bench_of(DEFAULT_NAME, right, tmp_path / "left.toml"))
    assert is_spent(bench_of(DEFAULT_NAME, link, tmp_path / "copy.toml"))
    assert is_spent(bench_of("elbow", right))
    left.unlink()  # it comes back as the other port
    assert is_spent(bench_of(DEFAULT_NAME, right, tmp_path / "left.toml"))
    assert not is_spent(bench_of(DEFAULT_NAME, right, tmp_path / "right.toml"))


@pytest.mark.parametrize(("serials", "spent"), [("AB", [False, True]), ("AA", [True, False])], ids=["unique", "cloned"])
def test_an_unnamed_servo_follows_its_adapters_serial_number(monkeypatch, serials, spent):
    def plug_in(order):
        ports = [SimpleNamespace(device=f"port{n}", vid=1, pid=2, serial_number=each) for n, each in enumerate(order)]
        monkeypatch.setattr(wear_place, "comports", lambda: ports)

    plug_in(serials)
    spend(bench_of(DEFAULT_NAME, "port0"), 1000)
    plug_in(serials[::-1])
    assert [is_spent(bench_of(DEFAULT_NAME, port)) for port in ("port0", "port1")] == spent


@pytest.mark.parametrize("junk", ["NULL", "'much'", "-1", "9e999", "x'00ff'", "zeroblob(900000)"])
@pytest.mark.parametrize(("released", "column"), [(True, "travel_deg"), (True, "day"), (False, "peak_temp_c")])
def test_junk_in_a_row_gets_a_short_refusal(tmp_path, junk, released, column):
    write_version_1(("elbow", datetime.date.today(), 1)) if released else spend(ELBOW, 1)
    edit(f"UPDATE wear SET {column} = {junk}")
    (tmp_path / "bench.toml").write_text(BENCH)
    message = outcome_of("wear", "--bench", tmp_path / "bench.toml", exit_code=2)["message"]
    assert "is damaged" in message and len(message) < 600
    with pytest.raises(SetupError, match="is damaged"):
        spend(ELBOW, 1)
    spend(bench_of("wrist"), 2)
    assert travel_deg(bench_of("wrist")) == (2, 2)


def test_a_damaged_or_newer_record_is_refused_and_left_alone():
    add_wear({"elbow": Wear()})
    edit("PRAGMA user_version = 99")
    with pytest.raises(SetupError, match="newer servo-rl"):
        wear_summary(ELBOW)
    record_path().write_text("not a database" * 100)
    with pytest.raises(SetupError, match="Cannot use the wear record"):
        spend(ELBOW, 1)
    assert record_path().read_text() == "not a database" * 100


def test_each_arm_has_its_own_record_even_on_one_port(tmp_path):
    def arm(seed, name, port="COM3"):
        return replace(so101(seed, port=port), path=tmp_path / name)

    first = arm(0, "left.toml")
    meters = {joint.name: WearMeter(first, index) for index, joint in enumerate(first.joints)}
    meters["elbow_flex"].wear.travel_deg = 700.0
    WearRecorder(first, meters, print).close()
    joints = tuple(replace(joint, zero=(joint.zero + 110) % 4096) for joint in first.joints)
    same = [replace(arm(0, "again.toml"), joints=joints), arm(0, "left.toml", "COM4")]
    others = [arm(1, "right.toml"), arm(1, "left.toml"), arm(0, "right.toml", "COM4")]
    assert [wear_summary(each)["elbow_flex"]["travel_deg"] for each in same + others] == [700, 700, 0, 0, 0]
