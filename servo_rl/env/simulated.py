"""A simulator behind the shield, seen through an encoder."""

from collections.abc import Callable
from functools import partial

import numpy as np

from servo_rl.backend import Array, Command, Mask, Reading, Simulator
from servo_rl.bench import Bench
from servo_rl.errors import SetupError
from servo_rl.safety.shield import Shield
from servo_rl.servos.control import Control
from servo_rl.sim.randomise import Parameters, nominal_passives, randomised_passives
from servo_rl.sim.sensors import Sensors
from servo_rl.sim.servos import Servos, armed_settings, make_servos


class SimulatedBackend:
    """The `Backend` of every simulator."""

    def __init__(
        self,
        bench: Bench,
        control: Control,
        rigs: int,
        make_simulator: Callable[[Servos], Simulator],
        draw_parameters: Callable[[int], Parameters],
        rng: np.random.Generator | None = None,
    ) -> None:
        """`draw_parameters(count)` gives the true parameters of that many rigs, each time that they are re-posed.

        With `rng`, so are those of passive joints and their sensors drawn, which are otherwise the best estimate.
        """
        self._shield = Shield(bench, control, rigs, simulated=True)
        self.profile_speed_rad_s = self._shield.profile_speed_rad_s
        firmware = armed_settings(bench, control, self.profile_speed_rad_s)
        firmware["i_gain"] *= self._shield.integral_share
        self._servos = make_servos(firmware, rigs, bench.rate_hz)
        self.simulator = make_simulator(self._servos)
        self._draw_parameters = draw_parameters
        self._period_s = bench.period_s
        self._rad_per_count = bench.rad_per_count
        self._driven, self._resting_pose = len(bench.joints), bench.resting_pose
        self._draw_passives = partial(randomised_passives, bench, rng=rng) if rng else partial(nominal_passives, bench)
        self._noise_rng = rng or np.random.default_rng(0)
        self._sensors = Sensors((rigs, len(bench.sensors)), bench.period_s, self._noise_rng) if bench.sensors else None
        self._repeats_noise = rng is None
        resting_rad = np.tile(bench.resting_rad, (rigs, 1))
        self._reading = Reading.idle(resting_rad)
        self._closed = False
        self.reset(resting_rad)

    def reset(self, pose_rad: Array | None = None, which: Mask | None = None) -> Reading:
        self._check_open()
        speed_rad_s = self._reading.speed_rad_s
        if pose_rad is not None:
            which = np.ones(len(pose_rad), bool) if which is None else which
            self._place(pose_rad[which], which)
            self._shield.reset(self._encoder_rad(), which)
            speed_rad_s = np.where(which[:, None], 0.0, speed_rad_s)
        return self._publish(self._reading.time_s, self._encoder_rad(), speed_rad_s, None)

    def step(self, request: Array) -> Reading:
        self._check_open()
        before = self._reading
        command = self._shield.limit(request, before)
        self.simulator.send(command.setpoint, command.effort_cap)
        self.simulator.advance(self._period_s)
        if self._sensors:
            self._sensors.advance(self.simulator.angle_rad[:, self._driven :])
        angle_rad = self._encoder_rad()
        speed_rad_s = (angle_rad - before.angle_rad) / self._period_s
        return self._publish(before.time_s + self._period_s, angle_rad, speed_rad_s, command)

    def rest(self) -> None:
        """Simulated time passes only in `step`."""

    def close(self) -> None:
        self._closed = True
        self.simulator.close()

    def abort(self) -> None:
        self.close()

    def _place(self, pose_rad: Array, which: Mask) -> None:
        count, driven = len(pose_rad), self._driven
        if not self._sensors:
            self.simulator.place(pose_rad, which, *self._draw_parameters(count))
            return
        if self._repeats_noise and which.all():  # so that a seed of the env repeats its episode
            self._noise_rng.bit_generator.state = np.random.PCG64(0).state
        pose_rad = np.hstack([pose_rad, np.tile(self._resting_pose[pose_rad.shape[1] :], (count, 1))])
        passives, zero_error = self._draw_passives(count)
        self.simulator.place(pose_rad, which, *self._draw_parameters(count), passives)
        self._sensors.place(pose_rad[:, driven:], which, passives, zero_error)

    def _publish(self, time_s: float, angle_rad: Array, speed_rad_s: Array, command: Command | None) -> Reading:
        states = self._servos.states
        effort, winding_a = states["duty"].copy(), states["current_a"].copy()
        passive = self._sensors.reading if self._sensors else None
        self._reading = Reading(
            time_s, angle_rad, speed_rad_s, command, effort=effort, winding_a=winding_a, passive=passive
        )
        return self._reading

    def _check_open(self) -> None:
        if self._closed:  # PyBullet gives a closed world's id to the next one
            raise SetupError("This simulator is closed. Open a new one.")

    def _encoder_rad(self) -> Array:
        angle_rad = self.simulator.angle_rad[:, : self._driven] if self._sensors else self.simulator.angle_rad
        return np.asarray(np.rint(angle_rad / self._rad_per_count) * self._rad_per_count)
