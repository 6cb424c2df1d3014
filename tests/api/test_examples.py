"""The notebook and the TD3 script in examples/ do what they say."""

import os
import re
import runpy
from pathlib import Path

import pytest

from tests.commands import outcome_of

ROOT = Path(__file__).parents[2]


def test_the_notebook_plots_a_solved_transfer(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(ROOT / "examples/transfer.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()

    cells = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    assert [sum("image/png" in output.get("data", {}) for output in cell) for cell in cells] == [0, 1, 1, 1, 0]
    printed = "".join(output.get("text", "") for output in cells[2])
    assert "TransferResult(solved=True" in printed and "\r" in printed and "TORQUE OFF" in printed


def test_td3_learns_and_goes_through_eval_and_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/sb3_td3.py")["main"]()
    assert float(re.search(r"went to (.*)°", capsys.readouterr().out)[1]) == pytest.approx(30, abs=3)
    outcome = outcome_of("eval", "td3.safetensors")
    assert outcome["policy"]["success_rate"] >= 0.9
    assert outcome["policy"]["mean_error_deg"] < outcome["stock"]["mean_error_deg"] / 2
