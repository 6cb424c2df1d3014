"""One network for all the joints of an arm."""

import numpy as np
import pytest

from servo_rl.backend import Reading
from servo_rl.env.backends import closing, open_backend
from servo_rl.env.batch_env import BatchEnv
from servo_rl.env.rollout import rollout
from servo_rl.learning.onservo.hindsight import Hindsight
from servo_rl.learning.sharing import Sharing
from servo_rl.policy import Network
from servo_rl.tasks import Settle, Track
from tests.trees import PAN_TILT, THREE_JOINTS, keyed_bench


def random_network(sizes, rng):
    layers = [(rng.normal(0, 0.3, shape), rng.normal(0, 0.3, shape[1])) for shape in zip(sizes, sizes[1:])]  # noqa: B905, RUF007
    return Network(tuple((weights.astype("f"), biases.astype("f")) for weights, biases in layers), "tanh", "tanh")


@pytest.mark.parametrize("hidden", [(), (7, 5)])
def test_the_whole_network_acts_as_its_copies_do(hidden):
    rng, task = np.random.default_rng(0), Track(keyed_bench(THREE_JOINTS), rigs=4)
    sharing, observation = Sharing.of(task), rng.normal(size=task.observe().shape).astype("f")
    rows = sharing.observations(observation)
    shared = random_network((rows.shape[1], *hidden, 1), rng)
    whole = sharing.whole(shared)
    assert whole(observation) == pytest.approx(shared(rows).reshape(4, 3), abs=1e-6)
    assert sharing.part(whole)(rows) == pytest.approx(shared(rows), abs=1e-6)
    assert Sharing.of(task, whole).copies == 3
    assert Sharing.of(task, random_network((observation.shape[1], 9, 3), rng)).copies == 1


def test_the_joints_rewards_average_to_the_rigs():
    rng, task = np.random.default_rng(0), Settle(keyed_bench(THREE_JOINTS), rigs=4)
    task.advance(rng.uniform(-1, 1, (4, 3)), Reading.idle(rng.uniform(-1, 1, (4, 3))))
    assert task.joint_rewards().mean(axis=1) == pytest.approx(task.reward())


def test_two_joints_and_a_reward_of_ones_own_are_not_shared():
    class Own(Settle):
        def reward(self):
            return -self.miss()

    assert Sharing.of(Settle(keyed_bench(PAN_TILT))).copies == Sharing.of(Own(keyed_bench(THREE_JOINTS))).copies == 1


def test_hindsight_gives_each_joint_its_own_transitions():
    task = Settle(keyed_bench(THREE_JOINTS, "XM430-W350"))
    with closing(open_backend("fast", task.bench, "position")) as backend:
        played = rollout(BatchEnv(task, backend, seed=0), lambda _: np.full((1, 3), 0.1))
    whole, shared = (
        Hindsight(task, 500, np.random.default_rng(0), sharing).relabel([played.trajectory])
        for sharing in (Sharing(), Sharing.of(task))
    )
    # A joint's step counts even where no action of another joint could have made its request.
    assert len(shared.reward) > 3 * len(whole.reward) > 0
    rows = Sharing.of(task).observations(whole.observation)
    assert {row.tobytes() for row in rows} <= {row.tobytes() for row in shared.observation}
    assert shared.action.shape[1] == 1
