"""The manual's examples run, and it names only things that exist."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import typer.main

from servo_rl.bench.file import parse_bench
from servo_rl.bench.schema import (
    BenchTable,
    BudgetTable,
    GainsTable,
    LimitsTable,
    LoadTable,
    SensorTable,
    ServoTable,
    WorkspaceTable,
)
from servo_rl.cli import app
from servo_rl.policy.file import save_policy
from tests.policies import linear_policy

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("hardware/*.md"), ROOT / "calibration/README.md"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def test_the_python_examples_run_and_reach_their_goals(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("bench.toml").write_text(blocks("docs/formats.md", "toml")[0])
    save_policy(linear_policy("reach", goal=1.12), Path("runs/reach/policy.safetensors"))
    save_policy(linear_policy("track", near_error=0.05), Path("runs/track/policy.safetensors"))
    for example in blocks("docs/python.md", "python"):
        exec(example, {})
    lines = [[float(word) for word in line.split()] for line in capsys.readouterr().out.splitlines()]
    assert lines == [pytest.approx([30, 30], abs=3), pytest.approx([20, 20], abs=1)]


def test_the_worked_example_of_a_task_charges_for_current(tmp_path):
    (tmp_path / "thrifty.py").write_text(blocks("docs/architecture.md", "python")[0])
    rewards = []
    for task in ("settle", f"{tmp_path / 'thrifty.py'}:Thrifty"):
        with gymnasium.make("ServoSettle-v0", task=task, control="pwm") as env:
            env.reset(seed=0)
            rewards.append([env.step(np.float32([0.5]))[1] for _ in range(3)][-1])
    assert rewards[1] < rewards[0]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
def test_the_example_ci_job_passes(tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    job = ["sh", ROOT / "examples/ci_job.sh", ROOT / "hardware/xl330_lever.toml"]
    subprocess.run(job, cwd=tmp_path, env=os.environ | {"PATH": path}, check=True)
    assert '"solved": true' in (tmp_path / "runs/ci/eval.json").read_text()


def test_every_bench_key_is_documented_with_its_default():
    page = (ROOT / "docs/formats.md").read_text("utf-8")
    assert parse_bench(tomllib.loads(blocks("docs/formats.md", "toml")[0])).joints[0].name == "elbow"
    for table in (BenchTable, ServoTable, LoadTable, GainsTable, LimitsTable, BudgetTable, WorkspaceTable, SensorTable):
        rows = page[page.index("**`[[sensor]]`**") :] if table is SensorTable else page
        for key, field in table.model_fields.items():
            row = re.search(rf"^\| [^|]*[`\[.]{key}[`\]][^|]*\| ([^|]*)\|", rows, re.MULTILINE)
            assert row, key
            if isinstance(field.default, int | float):
                assert row[1].strip() == ("false" if field.default is False else f"{field.default:g}"), key


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_commands_and_flags_exist(page):
    text, commands = page.read_text("utf-8"), typer.main.get_command(app).commands
    for target in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / target).exists(), target
    for name, rest in re.findall(r"(?:^|`)servo-rl ([a-z]+)([^`\n#]*)", "\n".join(blocks(page, "sh")), re.MULTILINE):
        flags = {flag for parameter in commands[name].params for flag in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags, rest


def test_the_light_install_asks_for_the_same_versions_as_the_full_one():
    light = {line for line in (ROOT / "requirements-light.txt").read_text().splitlines() if not line.startswith("#")}
    assert light <= set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
