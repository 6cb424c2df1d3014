"""Described arms on a table, and MuJoCo's contacts as the judge of whether they touch anything."""

from pathlib import Path

import mujoco
import numpy as np

from servo_rl.bench.file import parse_bench
from servo_rl.mechanism.robots import ROBOTS
from tests.trees import random_arm_mjcf

SO101_FILE = "robots/so101/so101_new_calib.xml"
MANIPULATOR_FILE = "robots/open_manipulator_x/open_manipulator_x.xml"


def so101(touched=True, model="STS3215-12V", supply_v=12.0, table_m=0.0, **keys):
    gains = {"p": 16, "i": 0, "d": 32}
    names = ROBOTS["so101"].rest_rad
    servos = [{"name": name, "id": at, "model": model, "gains": gains} for at, name in enumerate(names, 1)]
    workspace = {"table_m": table_m, "touched": touched}
    return parse_bench({"robot": "so101", "supply_v": supply_v, "workspace": workspace, "servo": servos} | keys)


def described(path, names, model="XM430-W350", touched=True, table_m=0.0, servo=None, **keys):
    servos = [{"name": name, "id": at, "model": model} | (servo or {}) for at, name in enumerate(names, 1)]
    workspace = {"table_m": table_m, "touched": touched}
    return parse_bench({"urdf": str(path), "baud": 1_000_000, "workspace": workspace, "servo": servos} | keys)


def manipulator(reference_data, **keys):
    return described(reference_data / MANIPULATOR_FILE, [f"Joint{each}" for each in range(1, 5)], **keys)


def random_arm(path, seed, **keys):
    """Writes its description to `path`."""
    rng = np.random.default_rng(seed)
    joints = int(rng.integers(3, 7))
    path.write_text(random_arm_mjcf(rng, joints))
    model, names = str(rng.choice(["XM430-W350", "STS3215-12V"])), [f"j{each}" for each in range(joints)]
    return described(path, names, model, servo={"range_deg": [-125, 125]}, tip="tip", **keys)


def zero_errors_rad(bench, rng, count):
    """The worst that the shield allows for: each 3° off, and until the table has been touched, one of them 10°."""
    joints = len(bench.joints)
    worst = np.eye(joints)[rng.integers(joints, size=count)] * (not bench.touched)
    return np.radians(3 + 7 * worst) * rng.choice([-1, 1], (count, joints))


class Judge:
    """Every shape of the file collides, the base's too, but for a link with the one that it rides on."""

    def __init__(self, path: Path, bench) -> None:
        spec = mujoco.MjSpec.from_file(str(path))
        names = bench.mechanism.names
        for element in [*spec.actuators, *spec.equalities, *spec.keys, *spec.excludes]:
            spec.delete(element)
        for joint in [joint for joint in spec.joints if joint.name not in names]:
            spec.delete(joint)
        seen = set()
        for geom in spec.geoms:  # files give each mesh once to be seen and once to collide
            key = geom.parent.id, geom.parent.name, geom.meshname, tuple(geom.pos), tuple(geom.size)
            geom.contype = geom.conaffinity = int(key not in seen)
            seen.add(key)
        if bench.table_m is not None:
            table = spec.worldbody.add_body(name="table", mocap=True, pos=[0, 0, bench.table_m])
            table.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[1, 1, 1])
        self._model = model = spec.compile()
        self._data = mujoco.MjData(model)
        self._order = [model.joint(name).qposadr[0] for name in names]
        self._units = np.where(bench.mechanism.slides_m == 0, 1.0, bench.mechanism.slides_m)
        # MuJoCo would let the base collide with the links on it.
        links = model.body_weldid[model.geom_bodyid]
        is_table = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE
        on_base = (links != 0) & (model.body_weldid[model.body_parentid[links]] == 0) & ~is_table
        collides = model.geom_contype > 0
        model.geom_contype[:] = collides * np.where(is_table, 4, np.where(links == 0, 1, 2))
        model.geom_conaffinity[:] = collides * np.where(is_table | (links == 0), 0, np.where(on_base, 6, 7))
        model.body_contype[:] = model.body_conaffinity[:] = 7

    def touches(self, poses_rad):
        """[...] from true poses [..., joints]."""
        model, data = self._model, self._data
        flat = np.empty((poses_rad[..., 0].size, model.nq))
        flat[:, self._order] = poses_rad.reshape(len(flat), -1) * self._units
        touching, qpos = np.empty(len(flat), bool), data.qpos
        for index, pose in enumerate(flat):
            qpos[:] = pose
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            touching[index] = data.ncon
        return touching.reshape(poses_rad.shape[:-1])
