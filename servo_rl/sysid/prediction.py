"""Logs rolled out from their commands, for many candidate parameter vectors at once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype
from numba.extending import intrinsic
from numpy.typing import NDArray

from servo_rl.backend import Array
from servo_rl.kernels.jit import inline, kernel
from servo_rl.kernels.smooth import clip
from servo_rl.recording import Log
from servo_rl.servos.parameters import MAX_DELAY_S, Actuator, Load
from servo_rl.sim.actuator import MAX_STEP_S, OFF, STATE, LoopSettings, drive
from servo_rl.sim.fast import lever_speed
from servo_rl.sysid.logged_servo import find_servo

LANES = 32  # candidates rolled out side by side
STEP_S = MAX_STEP_S
COUPLING_STEPS = 4  # for which one row of a coupling holds
SEATING_NM = 0.01  # a weight that takes up the backlash
RUNAWAY_RAD_S = 200.0  # keeps an absurd candidate finite

# A block holds a row per field and a column per candidate, so that a loop over candidates compiles to SIMD.
_FIELDS = (
    *Actuator._fields,
    *Load._fields,
    *(STATE.names or ()),
    "angle_rad",
    "speed_rad_s",
    "inertia_scale",
    "weight_nm",
)
_LOAD_ROW, _STATE_ROW = len(Actuator._fields), len(Actuator._fields) + len(Load._fields)
_OFFSETS = [8 * LANES * row for row in range(len(_FIELDS))]
_LANE = from_dtype(np.dtype({"names": _FIELDS, "formats": ["f8"] * len(_FIELDS), "offsets": _OFFSETS}))


class Start(NamedTuple):
    """The motion at a log's first sample. It carries on until the first command takes effect."""

    angle_rad: float
    speed_rad_s: float
    acceleration_rad_s2: float = 0.0


_HEADER = np.dtype(
    [
        *((name, np.float64) for name in (*LoopSettings._fields, *Start._fields, "profile_rad", "yielding_kg_m2")),
        ("load", np.float64, len(Load._fields)),
        *((name, np.int64) for name in ("names_load", "steps", "samples")),
    ]
)


class Candidates(NamedTuple):
    """Each is [fields, LANES]."""

    actuators: Array
    loads: Array  # for the logs that name no load
    rigs: Array  # added to the load that a log names


class LogInputs(NamedTuple):
    """All that a rollout may know of some logs, laid end to end: headers, first samples, commands and sample times."""

    headers: NDArray[np.void]
    commands: Array  # [steps, (mode, setpoint, effort cap, push)]
    times_s: Array


# The columns of a coupling, which is what the rest of a rig does to one joint along the path that was measured.
PUSH, INERTIA, WEIGHT = range(3)  # after these come the ways in which the weight may differ


def start_of(log: Log) -> Start:
    return Start(log.angle_rad[0], log.start_speed_rad_s)


def inputs_of(logs: Sequence[Log], starts: Sequence[Start], rows: Sequence[NDArray[np.intp]]) -> LogInputs:
    """`rows` are the rows of each log at which an angle is wanted."""
    commands = [_commands(log) for log in logs]
    headers = list(map(_header, logs, starts, commands, map(len, rows)))
    times_s = [log.time_s[kept] - log.time_s[0] for log, kept in zip(logs, rows, strict=True)]
    return LogInputs(np.array(headers, _HEADER), np.concatenate(commands), np.concatenate(times_s))


def predict(
    inputs: LogInputs, candidates: Candidates, coupling: Array | None = None, amounts: Array | None = None
) -> Array:
    """Angles as [samples, LANES].

    For a joint of a rig, `coupling` has a row for every COUPLING_STEPS of the commands, and `amounts` says as
    [ways + 1, LANES] how much of each difference in weight a candidate has, and last its share more of inertia.
    """
    angles_rad = np.empty((len(inputs.times_s), LANES))
    trace_rad = np.empty((inputs.headers["steps"].max() + 1, LANES))
    _predict(*inputs, *candidates, coupling, amounts, np.empty((len(_FIELDS), LANES)), trace_rad, angles_rad)
    return angles_rad


def settings_of(log: Log) -> LoopSettings:
    """With torque off."""
    model = find_servo(log.model).model
    p, i, d = np.multiply(log.gains, model.duty_per_gain)
    # A servo that was given a profile speed is taken to have the acceleration that arming sets with it.
    armed_rad_s2 = model.profile_acceleration_rad_s2 if log.profile_speed_rad_s else 0.0
    profile = log.profile_speed_rad_s, log.profile_acceleration_rad_s2 or armed_rad_s2
    return LoopSettings(OFF, p, i, d, *profile, log.supply_v, model.senses_supply_current)


def steps_of(log: Log) -> int:
    """How many a rollout takes: enough for any delay, and whole rows of a coupling."""
    steps = int((log.time_s[-1] - log.time_s[0] + MAX_DELAY_S) / STEP_S) + 2
    return steps + -steps % COUPLING_STEPS


def _header(log: Log, start: Start, commands: Array, samples: int) -> tuple[Any, ...]:
    goal_rad = commands[0, 1] if log.start_goal_rad is None else log.start_goal_rad
    load = log.yielding_kg_m2, log.load or Load(), bool(log.load)
    return (*settings_of(log), *start, goal_rad, *load, len(commands), samples)


def _commands(log: Log) -> Array:
    """Each command holds until the next. A step that straddles two gets their mean, as in `sim.servos.deliver`."""
    time_s = log.time_s - log.time_s[0]
    edges_s = STEP_S * np.arange(steps_of(log) + 1)
    ends_s = np.append(time_s, edges_s[-1])

    def means(values: Array) -> Array:
        integral = np.append(0.0, np.cumsum(values * np.diff(ends_s)))
        return np.asarray(np.diff(np.interp(edges_s, ends_s, integral)) / STEP_S)

    modes = np.where(means(log.torque_on.astype(float)) > 0.5, log.mode.code, OFF)
    setpoints = means(log.setpoint)
    if log.mode.sets_angle and log.profile_speed_rad_s > 0:
        at_edges = log.setpoint[np.searchsorted(time_s, edges_s + 1e-9) - 1]
        stride_rad = log.profile_speed_rad_s * STEP_S
        shares = stride_rad / np.maximum(np.abs(np.diff(at_edges)), stride_rad)
        setpoints = at_edges[:-1] + shares * (setpoints - at_edges[:-1])
    push_nm = np.zeros(len(modes)) if log.push_nm is None else means(log.push_nm)
    return np.column_stack([modes, setpoints, means(log.effort_cap), push_nm])


def _lane_code(_typing: Any, block: Any, column: Any) -> Any:
    """A column of a block as a record, which is the form that the actuator model takes."""

    def address(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        first = builder.gep(context.make_array(block)(context, builder, arguments[0]).data, [arguments[1]])
        return builder.bitcast(first, context.get_value_type(_LANE))

    return _LANE(block, column), address


_lane: Any = intrinsic(_lane_code)


def resting_play_rad(backlash_rad: Any, weight_nm: Any) -> Any:
    """A load starts on the side of the backlash to which it weighs."""
    return backlash_rad / 2 * np.minimum(np.maximum(weight_nm / SEATING_NM, -1.0), 1.0)


_resting_play_rad = inline(resting_play_rad)


@kernel
def _predict(
    headers: Any, commands: Array, times_s: Array, actuators: Array, loads: Array, rigs: Array,
    coupling: Any, amounts: Any, block: Array, trace_rad: Array, angles_rad: Array,
) -> None:  # fmt: skip
    first_step = first_sample = 0
    for header in headers:
        for column in range(LANES):
            for row in range(_LOAD_ROW):
                block[row, column] = actuators[row, column]
            for row in range(len(loads)):
                named = header.load[row] + rigs[row, column]
                block[_LOAD_ROW + row, column] = named if header.names_load else loads[row, column]
            for row in range(_STATE_ROW, len(block)):
                block[row, column] = 0.0
            lane = _lane(block, column)
            lane.inertia_kg_m2 = max(lane.inertia_kg_m2 - header.yielding_kg_m2, 0.0)
            waited_s = max(lane.delay_s, 0.0)
            lane.angle_rad = trace_rad[0, column] = _coasted_rad(header, waited_s)
            lane.speed_rad_s = header.speed_rad_s + header.acceleration_rad_s2 * waited_s
            lane.profile_rad = header.profile_rad
        for step in range(header.steps):
            if coupling is None:
                _step(block, header, commands, first_step + step, None)
            else:
                felt = coupling[(first_step + step) // COUPLING_STEPS]
                if step % COUPLING_STEPS == 0:
                    _weigh(block, felt, amounts, step == 0)
                _step(block, header, commands, first_step + step, (felt[PUSH], felt[INERTIA]))
            for column in range(LANES):
                trace_rad[step + 1, column] = _lane(block, column).angle_rad
        for sample in range(first_sample, first_sample + header.samples):
            for column in range(LANES):
                # Delaying every command gives the same motion later, so candidates share commands and differ here.
                late_s = times_s[sample] - _lane(block, column).delay_s
                steps = max(late_s, 0.0) * (1 / STEP_S)
                whole = np.uint32(steps)
                before, after = trace_rad[whole, column], trace_rad[whole + np.uint32(1), column]
                driven_rad = before + (after - before) * (steps - whole)
                angles_rad[sample, column] = driven_rad if late_s > 0 else _coasted_rad(header, times_s[sample])
        first_step += header.steps
        first_sample += header.samples


@inline
def _coasted_rad(header: Any, time_s: float) -> float:
    return float(header.angle_rad + time_s * (header.speed_rad_s + header.acceleration_rad_s2 * time_s / 2))


@inline
def _weigh(block: Array, felt: Array, amounts: Array, at_start: bool) -> None:
    weights_nm = block[-1]
    weights_nm[:] = felt[WEIGHT]
    for way in range(len(amounts) - 1):
        each_nm = felt[WEIGHT + 1 + way]
        for column in range(LANES):
            weights_nm[column] += each_nm * amounts[way, column]
    if at_start:
        for column in range(LANES):
            lane = _lane(block, column)
            lane.inertia_scale = max(1 + amounts[-1, column], 0.0)
            lane.play_rad = _resting_play_rad(lane.backlash_rad, felt[WEIGHT])


@inline
def _step(block: Array, header: Any, commands: Array, step: int, coupled: Any) -> None:
    mode, setpoint, effort_cap, push_nm = commands[step, 0], commands[step, 1], commands[step, 2], commands[step, 3]
    firmware = LoopSettings(
        mode, header.p_gain, header.i_gain, header.d_gain, header.profile_speed_rad_s,
        header.profile_acceleration_rad_s2, header.supply_v, header.senses_supply_current, 0.0, 0.0,
    )  # fmt: skip
    for column in range(LANES):
        lane = _lane(block, column)
        lane.setpoint, lane.effort_cap = setpoint, effort_cap
        if coupled is None:
            speed_rad_s = lever_speed(lane, firmware, lane, lane, lane.angle_rad, lane.speed_rad_s, push_nm, STEP_S)
        else:
            speed_rad_s = _coupled_speed(lane, firmware, coupled[0], coupled[1])
        lane.speed_rad_s = clip(speed_rad_s, RUNAWAY_RAD_S)
        lane.angle_rad += lane.speed_rad_s * STEP_S


@inline
def _coupled_speed(lane: Any, firmware: Any, push_nm: float, inertia_kg_m2: float) -> float:
    """As in the simulator of a whole rig, friction grows with the weight and not with the other joints' push."""
    weight_nm, speed_rad_s = lane.weight_nm, lane.speed_rad_s
    servo_nm, budget_nm = drive(
        lane, firmware, lane, lane.angle_rad, speed_rad_s, weight_nm, lane.inertia_kg_m2, STEP_S
    )
    speed_per_nm = STEP_S / (lane.armature_kg_m2 + lane.inertia_scale * inertia_kg_m2)
    free_rad_s = speed_rad_s + (servo_nm + weight_nm + lane.inertia_scale * push_nm) * speed_per_nm
    return float(free_rad_s - clip(free_rad_s - lane.slip_rad_s, budget_nm * speed_per_nm))
