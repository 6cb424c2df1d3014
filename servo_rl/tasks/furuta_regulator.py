"""Linear quadratic regulators of a rotary pendulum, upright or hanging."""

import numpy as np

from servo_rl.backend import Array
from servo_rl.tasks.furuta_model import FurutaModel


def regulator(model: FurutaModel, cos_lean: float, arm_cost: float, effort_cost: float, delay_s: float) -> Array:
    """The speed to ask of the arm, for a unit of each of five states.

    They are the arm's angle and speed, the pendulum's angle from where it is to stay, its free speed, and the speed
    that was asked for, averaged over `delay_s`. Costs are beside that of the pendulum's angle.
    """
    falling, coupling, recoil = cos_lean * np.array([model.rate_rad_s**2, model.coupling, model.recoil])
    acceleration = np.array([0, -1 / model.lag_s, recoil * falling, 0, 1 / model.lag_s]) / (1 - coupling * recoil)
    rows = [[0, 1, 0, 0, 0], acceleration, [0, coupling, 0, 1, 0], [0, 0, falling, 0, 0], [0, 0, 0, 0, -1 / delay_s]]
    dynamics, drive = np.array(rows), np.array([0, 0, 0, 0, 1 / delay_s])
    state_costs, speed_cost = np.diag([arm_cost * coupling**2, 0, 1, 0, 0]), effort_cost / model.kick_speed_rad_s**2
    # The stable eigenvectors of its Hamiltonian solve the Riccati equation.
    hamiltonian = np.block([[dynamics, -np.outer(drive, drive) / speed_cost], [-state_costs, -dynamics.T]])
    rates, vectors = np.linalg.eig(hamiltonian)
    states, costates = np.split(vectors[:, rates.real < 0], 2)
    return np.asarray(-(drive @ costates @ np.linalg.inv(states)).real / speed_cost)
