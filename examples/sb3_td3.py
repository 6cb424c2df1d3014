"""Train Stable-Baselines3's own TD3 on the batched simulator, and use it on an emulated servo.

Usage: python examples/sb3_td3.py [BENCH_FILE]
"""

import sys

import numpy as np
from stable_baselines3 import TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.noise import NormalActionNoise

import servo_rl
from servo_rl.learning.vec_env import RigVecEnv

RIGS, UPDATES = 8, 1200


def main(bench: str | None = None) -> None:
    envs = RigVecEnv.make("ServoReach-v0", RIGS, bench=bench)
    joints = envs.action_space.shape[0]
    model = TD3(
        "MlpPolicy",
        envs,
        gamma=0.0,  # a move is judged by where it ends
        learning_rate=lambda left: 0.01 * left,
        learning_starts=500,
        gradient_steps=4,
        action_noise=NormalActionNoise(np.zeros(joints), np.full(joints, 0.1)),
        policy_kwargs={"net_arch": [32, 32]},
        seed=0,
        device="cpu",
    )
    model.set_logger(Logger(None, []))  # SB3's default leaves a folder behind
    model.learn(model.learning_starts + RIGS * UPDATES // model.gradient_steps)
    servo_rl.Policy.from_sb3(model, envs).save("td3.safetensors")
    envs.close()

    # The same as `servo-rl eval td3.safetensors` and `servo-rl run td3.safetensors --backend mock --goal 30`.
    result = servo_rl.evaluate("td3.safetensors", bench)
    print(f"TD3: {result.policy}\nStock: {result.stock}")
    moved = servo_rl.run("td3.safetensors", bench, backend="mock", goal=[30] * joints, seconds=2)
    print(f"Asked for {moved.goal_deg}°, the emulated servo went to {moved.angle_deg}°.")


if __name__ == "__main__":
    main(*sys.argv[1:])
