"""`demo`: `transfer` on an emulated servo that is not the one its bench describes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servo_rl.bench.builtin import builtin_bench
from servo_rl.emulator import REALISTIC, EmulatedBus
from servo_rl.env.backends import BackendFactory
from servo_rl.event_bus import EventBus
from servo_rl.servos.parameters import Actuator, Load
from servo_rl.workflows.result import Result
from servo_rl.workflows.run_folder import unused_folder
from servo_rl.workflows.transfer import TransferRequest, transfer
from servo_rl.workflows.transfer_result import TransferResult


@dataclass(kw_only=True)
class DemoResult(Result):
    """What `demo` returns: each task's transfer, by name."""

    tasks: dict[str, TransferResult]

    def figures(self) -> dict[str, Any]:
        tasks = {name: each.summary() for name, each in self.tasks.items()}
        return {"solved": all(each.solved for each in self.tasks.values()), "emulated": True, "tasks": tasks}


def demo(event_bus: EventBus, out: Path | None = None, seed: int = 0) -> DemoResult:
    """`track` goes in the folder itself and `reach` in a folder within it. One twin serves both."""
    bench, out = builtin_bench(), out or unused_folder("demo")
    (joint,) = bench.joints
    bus = EmulatedBus.from_bench(
        bench, [_true_actuator(joint.actuator)], [_true_load(joint.load)], seed=seed, imperfections=REALISTIC
    )
    tasks = {}
    for task, path in (("track", out), ("reach", out / "reach")):
        tasks[task] = transfer(
            TransferRequest(task, bench, seed=seed, out=path), BackendFactory("mock", event_bus, bus)
        )
        bench = tasks[task].bench
    return DemoResult(run=out, tasks=tasks)


def _true_actuator(default: Actuator) -> Actuator:
    return default._replace(
        kt_nm_a=1.1 * default.kt_nm_a,
        resistance_ohm=1.15 * default.resistance_ohm,
        coulomb_nm=1.5 * default.coulomb_nm,
        viscous_nm_s=0.8 * default.viscous_nm_s,
        delay_s=0.018,
    )


def _true_load(declared: Load) -> Load:
    return declared._replace(inertia_kg_m2=0.85 * declared.inertia_kg_m2, gravity_nm=0.85 * declared.gravity_nm)
