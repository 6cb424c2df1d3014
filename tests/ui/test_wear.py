"""What `wear` shows."""

import time

from servo_rl.safety.wear_store import DAY_S, Entry, EntryWriter
from tests.commands import BENCH, invoke, outcome_of


def enter(name, days_ago, travel_deg, port=""):
    at_s = time.time() - days_ago * DAY_S
    EntryWriter().save([Entry(name, f"{travel_deg}", at_s, port, "", "", travel_deg, 1, 2.0, 3.0, 0.0, 30.0)])
    return time.strftime("%Y-%m-%d", time.localtime(at_s - 1))


def test_with_no_bench_every_servo_on_record_has_its_days():
    assert "No wear" in invoke("wear").stdout
    days = [enter("elbow", 3, 100.0), enter("elbow", 3, 20.0), enter("elbow", 0, 5.0)]
    enter("AX-12A id 1", 0, 7.0, "one"), enter("AX-12A id 1", 0, 9.0, "two")
    servos = outcome_of("wear")["servos"]
    assert {name: each["travel_deg"] for name, each in servos.items()} == {
        "AX-12A id 1 on one": 7,
        "AX-12A id 1 on two": 9,
        "elbow": 125,
    }
    assert {day: each["travel_deg"] for day, each in servos["elbow"]["days"].items()} == {days[0]: 120, days[2]: 5}
    assert any(line.split()[:2] == [days[0], "120"] for line in invoke("wear").stdout.splitlines())


def test_a_spent_budget_names_its_key(tmp_path):
    (tmp_path / "bench.toml").write_text(f"{BENCH}\n[budget]\ntravel_deg = 1000")
    enter("elbow", 0, 999.0)
    assert "raise" not in invoke("wear", "--bench", tmp_path / "bench.toml").stdout
    enter("elbow", 0, 2.0)
    assert "raise travel_deg under [budget]" in invoke("wear", "--bench", tmp_path / "bench.toml").stdout


def test_no_heading_or_figure_is_cut_at_80_columns(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "bench.toml").write_text(BENCH)
    enter("elbow", 3, 12_345_678.0)
    shown = invoke("wear", "--bench", tmp_path / "bench.toml").stdout
    assert "Reversals" in shown and "12,345,678" in shown and "…" not in shown
    assert max(map(len, shown.splitlines())) <= 80
