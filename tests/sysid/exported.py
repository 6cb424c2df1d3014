"""Replaying real logs in other people's simulators, with no code of ours."""

import gzip
import json
from pathlib import Path

import mujoco
import numpy as np

BAM_STEP_S = 0.005


def mujoco_mae_deg(model_file: Path, logs: list[Path]) -> float:
    """The mean over time, then joints, then logs. Joints and actuators are found by the columns' names."""
    model, errors_deg = mujoco.MjModel.from_xml_path(str(model_file)), []
    for path in logs:
        with gzip.open(path, "rt") as file:
            header, *rows = (line for line in file if not line.startswith("#"))
        table = dict(zip(header.strip().split(","), np.loadtxt(rows, delimiter=",").T, strict=True))
        names = [key.removesuffix(".goal_deg") for key in table if key.endswith(".goal_deg")]
        goals, angles = (np.radians([table[f"{name}.{kind}_deg"] for name in names]).T for kind in ("goal", "angle"))
        joints, drives = [model.joint(name).qposadr[0] for name in names], [model.actuator(name).id for name in names]
        data, simulated = mujoco.MjData(model), []
        data.qpos[joints] = angles[0]
        for goal, until_s in zip(goals, np.append(table["time_s"][1:] - table["time_s"][0], 0), strict=True):
            simulated.append(data.qpos[joints])
            data.ctrl[drives] = goal
            mujoco.mj_step(model, data, max(round((until_s - data.time) / model.opt.timestep), 0))
        errors_deg.append(np.degrees(np.abs(simulated - angles).mean()))
    return float(np.mean(errors_deg))


def bam_logs(folder: Path, held_out: bool) -> list[Path]:
    return [path for path in sorted(folder.glob("*.json*")) if (_document(path)["kp"] == 400) == held_out]


def bam_mae_deg(model_file: Path, logs: list[Path]) -> float:
    """Resampled as BAM does, and rolled out by its own simulator."""
    from bam.model import load_model
    from bam.simulate import Simulator

    errors_deg = []
    for document in map(_document, logs):
        times_s = [entry["timestamp"] for entry in document["entries"]]
        keys, even_s = ("position", "speed", "goal_position", "torque_enable"), np.arange(0, times_s[-1], BAM_STEP_S)
        columns = [np.interp(even_s, times_s, [float(entry[key]) for entry in document["entries"]]) for key in keys]
        entries = [dict(zip(keys, (*row[:3], row[3] > 0.5), strict=True)) for row in zip(*columns, strict=True)]
        log = {"arm_mass": 0.0} | document | {"dt": BAM_STEP_S, "entries": entries}
        angles, *_ = Simulator(load_model(str(model_file))).rollout_log(log, simulate_control=True)
        errors_deg.append(np.degrees(np.abs(np.array(angles) - columns[0]).mean()))
    return float(np.mean(errors_deg))


def _document(path: Path) -> dict:
    return json.loads(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
