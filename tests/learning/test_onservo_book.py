"""The documented example, and what it says of an unloaded servo."""

import runpy
import sys
from pathlib import Path

import gymnasium

EXAMPLE = Path(__file__).parents[2] / "examples" / "book_experiment.py"


def test_plain_ppo_learns_a_fixed_goal_and_then_random_goals(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--out", str(tmp_path)])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    rows = [line.split(maxsplit=5) for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[:2] for row in rows] == [["fast", "fixed"], ["fast", "random"], ["mock", "fixed"], ["mock", "random"]]
    for _, goals, _, learned, stock, picture in rows:
        assert Path(picture).read_bytes().startswith(b"\x89PNG")
        if goals == "random":
            assert int(learned[:-1]) >= 90 > int(stock[:-1])


def test_an_unloaded_servo_needs_no_learning(tmp_path):
    example, bench = runpy.run_path(str(EXAMPLE)), tmp_path / "bench.toml"
    bench.write_text('baud = 1000000\n[[servo]]\nname = "bare"\nid = 1\nmodel = "XL330-M288"\nrange_deg = [-60, 60]\n')
    with gymnasium.make("ServoReach-v0", backend="mock", bench=bench) as env:
        assert example["first_move_hits"](env, example["stock_controller"], seed=0) == 1
