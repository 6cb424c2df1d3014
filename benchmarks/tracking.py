"""`track` on a twin: the learned policy against the controllers that one would try first, tuned on the same twin."""

from dataclasses import replace
from statistics import median

import numpy as np
from cmaes import CMA

from benchmarks.table import Row
from servo_rl.bench.builtin import builtin_bench
from servo_rl.bench.twin import Member, Twin
from servo_rl.env.backends import BackendFactory
from servo_rl.env.evaluation import Evaluator
from servo_rl.learning.recipes import recipe
from servo_rl.learning.simulation import learn
from servo_rl.servos.models import Gains
from servo_rl.tasks import Track

SEEDS = range(5)
TUNING_SEED, JUDGING_SEED = 1, 2
GENERATIONS = 60
LARGEST_GAIN = 16383
LAW_TERMS = ("position", "error", "goal_speed")  # the target is the sum of the first two


def with_joint(bench, **changes):
    return replace(bench, joints=(replace(bench.joints[0], **changes),))


def evaluator_on(bench, episodes=500, seed=JUDGING_SEED):
    return Evaluator(Track(bench), bench, BackendFactory("fast"), episodes, seed, randomise=True)


def minimised(cost, start, spread):
    optimiser, tried = CMA(np.array(start, float), spread, seed=0), []
    for _ in range(GENERATIONS):
        points = [optimiser.ask() for _ in range(optimiser.population_size)]
        generation = [(point, cost(point)) for point in points]
        tried += generation
        optimiser.tell(generation)
    return min(tried, key=lambda pair: pair[1])[0]


def tuned_linear_law(twin):
    """Command = target, plus a constant and terms in the target, its speed and the error."""
    evaluator = evaluator_on(twin, 64, TUNING_SEED)
    columns = [evaluator.task.layout().index(name) for name in LAW_TERMS]

    def law(terms):
        return lambda observation: observation[:, columns] @ terms[1:] + terms[0]

    return law(minimised(lambda terms: evaluator.play(law(terms)).score.error_rad.mean(), [0] * 4, 0.5))


def tuned_gains(twin):
    def gains(logarithms):
        return Gains(*np.minimum(np.exp(logarithms), LARGEST_GAIN).round().astype(int).tolist())

    def cost(logarithms):
        return evaluator_on(with_joint(twin, gains=gains(logarithms)), 64, TUNING_SEED).stock().score.error_rad.mean()

    return gains(minimised(cost, np.log([1000, 100, 500]), 1.0))


def measure() -> list[Row]:
    wide = builtin_bench()
    joint = wide.joints[0]
    twin = with_joint(wide, twin=Twin(joint.model.name, (Member(joint.actuator, joint.load),), 0.0))
    task, law, gains = Track(twin), tuned_linear_law(twin), tuned_gains(twin)
    policies = [learn(task, twin, recipe(task), seed=seed).policy for seed in SEEDS]
    rows = []
    for place, bench in (("On the twin", twin), ("On servos that differ from it", wide)):
        evaluator = evaluator_on(bench)
        stock, linear = (each.mean_error_deg for each in (evaluator.stock(), evaluator.evaluate(law)))
        retuned = np.degrees(evaluator_on(with_joint(bench, gains=gains)).stock().score.error_rad.mean())
        figures = [evaluator.evaluate(policy).summary() for policy in policies]
        error = median(each["mean_error_deg"] for each in figures)
        travel = median(each["travel_deg"] / each["target_travel_deg"] for each in figures)
        least_gain = 8 if bench is twin else 5
        rows += [
            Row(f"{place}: mean error of the stock controller", f"{stock:.2f}°"),
            Row(f"... with tuned gains (P {gains.p}, I {gains.i}, D {gains.d})", f"{retuned:.2f}°"),
            Row("... of the tuned linear law", f"{linear:.2f}°"),
            Row("... of the policy, median of 5 seeds", f"{error:.2f}°", "at most the linear law's", error <= linear),
            Row(
                "... stock error over policy error",
                f"{stock / error:.1f}×",
                f"at least {least_gain}×",
                stock >= least_gain * error,
            ),
            Row("... shaft travel over target travel", f"{travel:.2f}×", "at most 1.15×", travel <= 1.15),
        ]
    return rows
