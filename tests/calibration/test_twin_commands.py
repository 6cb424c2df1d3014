import json
from dataclasses import replace
from pathlib import Path

import pytest
from typer.testing import CliRunner

from servo_rl.bench.file import load_bench
from servo_rl.bench.twin import load_twin, save_twin
from servo_rl.cli import app

EXAMPLE = Path(__file__).parents[2] / "calibration"
BENCH = """baud = 1000000  # my adapter\r
[[servo]]\r
name = "left/elbow"\r
model = "XL330-M288"\r
range_deg = [-60, 60]  # clear of the desk\r
\r
[servo.load]\r
mass_kg = 0.08\r
length_m = 0.1\r
vertical = true\r
"""


def command(*arguments, exit_code=0):
    result = CliRunner().invoke(app, [*map(str, arguments), "--json"])
    assert result.exit_code == exit_code, result.output
    return json.loads(result.stdout)


def test_identify_enters_its_twin_and_loses_nothing(tmp_path):
    bench = tmp_path / "bench.toml"
    bench.write_bytes(BENCH.encode())
    first = command("identify", "--bench", bench, "--backend", "mock")
    twin, files = load_twin(Path(first["twin"])), first["servos"]["left/elbow"]
    assert twin.emulated
    assert load_bench(bench).joints[0].twin == twin
    assert [line for line in bench.read_bytes().split(b"\n") if b"twin" not in line] == BENCH.encode().split(b"\n")
    assert Path(files["plot"]).read_bytes().startswith(b"\x89PNG")
    held_out = command("replay", first["twin"], *Path(files["logs"]).glob("held-out*"))
    assert held_out["mae_deg"] == pytest.approx(first["held_out_mae_deg"])

    real = replace(twin, emulated=False)
    save_twin(real, Path(first["twin"]))
    second = command("identify", "--bench", bench, "--backend", "mock")
    assert load_twin(Path(second["twin"])).emulated
    assert load_bench(bench).joints[0].twin == real


def test_the_example_log_and_its_twin(tmp_path):
    out, log = tmp_path / "mine.twin.json", EXAMPLE / "emulated-elbow.log.json"
    shipped = command("replay", EXAMPLE / "emulated-elbow.twin.json", log)
    assert shipped["mae_deg"] < 0.15
    out.write_bytes((EXAMPLE / "emulated-elbow.twin.json").read_bytes())
    assert command("fit", log, "--out", out)["mae_deg"] == pytest.approx(shipped["mae_deg"], abs=0.03)
    assert load_twin(out).emulated
    assert load_twin(tmp_path / "mine.old-1.twin.json") == load_twin(EXAMPLE / "emulated-elbow.twin.json")


def test_fit_never_writes_over_another_kind_of_file(tmp_path):
    (tmp_path / "notes.json").write_text("{}")
    refusal = command("fit", EXAMPLE / "emulated-elbow.log.json", "--out", tmp_path / "notes.json", exit_code=2)
    assert "not a twin" in refusal["message"]
    assert (tmp_path / "notes.json").read_text() == "{}"
