"""Scoring a rig's twin: each recording is rolled out whole in the simulator, from its first pose and its commands."""

from collections.abc import Sequence

import numpy as np

from servo_rl.backend import Array
from servo_rl.bench import Bench
from servo_rl.recording import Recording
from servo_rl.sim.actuator import OFF, POSITION
from servo_rl.sim.fast import FastRigs
from servo_rl.sim.randomise import nominal
from servo_rl.sim.servos import armed_settings, make_servos
from servo_rl.sysid.prediction import resting_play_rad, settings_of
from servo_rl.sysid.replay import Replay, Replays, Trace
from servo_rl.sysid.rig.coupling import idle_pose_rad

MOST_COMMANDS_PER_S = 1000


def replay_rig(bench: Bench, recordings: Sequence[Recording]) -> Replays:
    """With the bench's twins, or its models' defaults where it has none."""
    replays = []
    for recording in recordings:
        joints = zip(bench.joints, simulated_rad(bench, recording).T, strict=True)
        traces = (Trace(recording[j.name], angle_rad) for j, angle_rad in joints if j.name in recording and not j.held)
        replays.append(Replay(tuple(traces)))
    return Replays(tuple(replays))


def simulated_rad(bench: Bench, recording: Recording) -> Array:
    """[samples, joints]. A joint that the recording lacks is told to stand still."""
    time_s, start_rad = next(iter(recording.values())).time_s, idle_pose_rad(bench)
    firmware, speed_rad_s = armed_settings(bench, "position", 0 * start_rad), 0 * start_rad
    setpoints, inner_goal_rad = np.tile(start_rad, (len(time_s), 1, 1)), start_rad.copy()
    effort_caps, modes = np.ones_like(setpoints), np.full((len(time_s), len(start_rad)), POSITION)
    for index, joint in enumerate(bench.joints):
        if log := recording.get(joint.name):
            firmware[index], modes[:, index] = tuple(settings_of(log)), np.where(log.torque_on, log.mode.code, OFF)
            setpoints[:, 0, index], effort_caps[:, 0, index] = log.setpoint, log.effort_cap
            start_rad[index], speed_rad_s[index] = log.angle_rad[0], log.start_speed_rad_s
            inner_goal_rad[index] = log.setpoint[0] if log.start_goal_rad is None else log.start_goal_rad

    periods_s = np.diff(time_s)
    commands_per_s = 1 / max(np.quantile(periods_s, 0.1), 1 / MOST_COMMANDS_PER_S)
    servos, (actuators, loads) = make_servos(firmware, 1, commands_per_s), nominal(bench)
    rigs = FastRigs(servos, bench.mechanism)
    rigs.place(start_rad[None], np.ones(1, bool), actuators, loads)
    rigs.speed_rad_s[:] = speed_rad_s
    # The first commands have been in force for some time.
    servos.setpoints[:], servos.effort_caps[:] = setpoints[0], effort_caps[0]
    servos.states["profile_rad"] = inner_goal_rad
    servos.states["play_rad"] = resting_play_rad(actuators["backlash_rad"], -bench.mechanism.holding_nm(start_rad))

    angles_rad, mode = np.tile(start_rad, (len(time_s), 1)), servos.firmware["mode"]
    for row, period_s in enumerate(periods_s.tolist()):
        if period_s > 0:
            mode[:] = modes[row]
            rigs.send(setpoints[row], effort_caps[row])
            rigs.advance(period_s)
        angles_rad[row + 1] = rigs.angle_rad[0]
    # A log may note its commands late. No command can act early, but the same motion can be read early.
    for index, early_s in enumerate(np.maximum(-actuators["delay_s"][0], 0.0)):
        angles_rad[:, index] = np.interp(time_s + early_s, time_s, angles_rad[:, index])
    return angles_rad
