"""The built-in robots, held to their makers' files."""

import mujoco
import numpy as np
import pytest

from servo_rl.errors import SetupError
from servo_rl.mechanism.description import build, read_description
from servo_rl.mechanism.robots import ROBOTS, find_robot

SO101 = ROBOTS["so101"]


def whole(description):
    return build(description, range(6), [1.0] * 6, tip=SO101.tip)


def test_the_so101_moves_and_weighs_as_its_makers_urdf_says(reference_data):
    theirs = read_description(reference_data / "robots/so101/so101_new_calib.urdf")
    for ours, their in zip(SO101.description.joints, theirs.joints, strict=True):
        assert ours.name == their.name
        assert ours.limits == pytest.approx(their.limits, abs=1e-4)
    built_in, published = whole(SO101.description), whole(theirs)
    poses = np.random.default_rng(0).uniform(-2, 2, (200, 6))
    assert built_in.tip_m(poses) == pytest.approx(published.tip_m(poses), abs=1e-5)
    assert built_in.holding_nm(poses) == pytest.approx(published.holding_nm(poses), abs=1e-4)
    assert built_in.mass_matrix(poses) == pytest.approx(published.mass_matrix(poses), abs=2e-6)


def test_a_shape_of_the_so101_encloses_each_of_its_makers_meshes(reference_data):
    model = mujoco.MjModel.from_xml_path(str(reference_data / "robots/so101/so101_new_calib.xml"))
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    ways = np.random.default_rng(0).normal(size=(3, 300))
    ways = np.hstack([ways, np.eye(3), -np.eye(3)])
    for geom in np.flatnonzero(model.geom_group == 2):
        mesh = model.mesh(model.geom_dataid[geom])
        own_m = model.mesh_vert[mesh.vertadr[0] :][: mesh.vertnum[0]]
        farthest_m = ((own_m @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom]) @ ways).max(axis=0)
        shapes = [each for link, each in SO101.description.shapes if link == model.geom_bodyid[geom] - 2]
        assert any(((corners_m @ ways).max(axis=0) >= farthest_m).all() for corners_m in shapes), mesh.name


def test_the_so101_rests_with_its_gripper_at_the_table():
    assert 0 < whole(SO101.description).tip_m(list(SO101.rest_rad.values()))[2] < 0.015


def test_an_unknown_robot_is_refused_with_the_choices():
    with pytest.raises(SetupError, match="so101"):
        find_robot("so-101")
