"""An SO-101 that differs from its bench, and files of what it does."""

import json

import numpy as np

from servo_rl.emulator import REALISTIC, EmulatedBus
from tests.arms import SO101_JOINTS

SPREADS = {"kt_nm_a": 0.1, "resistance_ohm": 0.1, "armature_kg_m2": 0.2, "coulomb_nm": 0.3, "external_friction": 0.25}


def bench_file(folder, top="", servo=""):
    tables = (
        f'[[servo]]\nname = "{name}"\nid = {at}\nmodel = "STS3215-12V"\ngains = {{ p = 16, d = 32 }}\n'
        f"hold = {str(name == 'gripper').lower()}\n{servo}"
        for at, name in enumerate(SO101_JOINTS, 1)
    )
    (folder / "arm.toml").write_text(f'# my arm\nrobot = "so101"\nbaud = 1000000\n{top}\n' + "\n".join(tables))
    return folder / "arm.toml"


def true_arm(bench, seed, payload_kg):
    """Each servo has its own motor and friction, and each link its own mass and zero."""
    rng, joints = np.random.default_rng(seed), len(bench.joints)
    actuators = [
        joint.actuator._replace(
            **{k: getattr(joint.actuator, k) * rng.uniform(1 - s, 1 + s) for k, s in SPREADS.items()}
        )
        for joint in bench.joints
    ]
    truth = {"mass_ratios": rng.uniform(0.85, 1.15, joints), "zero_errors_rad": np.radians(rng.uniform(-2, 2, joints))}
    return EmulatedBus.from_bench(bench, actuators, seed=seed, imperfections=REALISTIC, payload_kg=payload_kg, **truth)


def write_csv(path, time_s, goals_deg, angles_deg, names=SO101_JOINTS):
    """Angles are [samples, joints]."""
    header = ["time_s", *(f"{name}.{column}_deg" for name in names for column in ("goal", "angle"))]
    table = np.column_stack([time_s, np.stack([goals_deg, angles_deg], axis=2).reshape(len(time_s), -1)])
    np.savetxt(path, table, "%.4f", ",", header=",".join(header), comments="")
    return path


def write_data_set(folder, episodes, version=3, names=SO101_JOINTS):
    """Each episode is its times, and its goals and angles in the data set's units."""
    import pyarrow as pa
    from pyarrow import parquet

    listed = [f"{name}.pos" for name in names] if version == 3 else {"motors": [f"main_{name}" for name in names]}
    features = {key: {"dtype": "float32", "names": listed} for key in ("action", "observation.state")}
    (folder / "meta").mkdir(parents=True)
    (folder / "meta/info.json").write_text(json.dumps({"codebase_version": f"v{version}.0", "features": features}))
    rows = pa.list_(pa.float32(), len(names) if version == 3 else -1)
    tables = [
        pa.table(
            {
                "action": pa.array(goals.tolist(), rows),
                "observation.state": pa.array(angles.tolist(), rows),
                "timestamp": pa.array(time_s, pa.float32()),
                "episode_index": np.full(len(time_s), index),
            }
        )
        for index, (time_s, goals, angles) in enumerate(episodes)
    ]
    (chunk := folder / "data/chunk-000").mkdir(parents=True)
    for index, table in enumerate([pa.concat_tables(tables)] if version == 3 else tables):
        parquet.write_table(
            table, chunk / (f"file-{index:03}.parquet" if version == 3 else f"episode_{index:06}.parquet")
        )
    return folder
