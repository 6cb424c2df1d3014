"""A policy's episodes as a GIF, simulated on `fast`."""

import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from servo_rl.bench import Bench
from servo_rl.env.gym import ServoEnv
from servo_rl.errors import SetupError
from servo_rl.files import write_atomically
from servo_rl.mechanism import ARM_JOINTS
from servo_rl.policy import Policy
from servo_rl.tasks import Task

VIDEO_S = 6.0  # the episode under way is then played to its end
LONGEST_VIDEO_S = 30.0
MOST_FRAMES_PER_S = 25
MOVE_SHOWN_S = 0.5  # for a task whose step is a whole move


def save_video(policy: Policy, bench: Bench, path: Path, task: type[Task] | None = None, seed: int = 0) -> None:
    if path.suffix.lower() != ".gif":
        raise SetupError(f"A video is a GIF, and {path} is not named like one. End its name in .gif.")
    with ServoEnv(task or policy.builtin_task(), "fast", bench, render_mode="rgb_array", policy=policy) as env:
        stride = max(1, math.ceil(1 / (MOST_FRAMES_PER_S * env.task.step_s) - 1e-9))
        frame_s = min(stride * env.task.step_s, MOVE_SHOWN_S)
        first, *others = _frames(env, policy, seed, stride, frame_s)
    gif = io.BytesIO()
    first.save(gif, "GIF", save_all=True, append_images=others, duration=round(1000 * frame_s), loop=0)
    write_atomically(path, gif.getvalue())


def _frames(env: ServoEnv, policy: Policy, seed: int, stride: int, frame_s: float) -> Iterator[Image.Image]:
    shown_s, episode = 0.0, 0
    while shown_s < VIDEO_S:
        observation, info = env.reset(seed=seed + episode)
        episode, step, over = episode + 1, 0, False
        while shown_s < LONGEST_VIDEO_S:
            if step % stride == 0:
                shown_s += frame_s
                yield _captioned(env, f"episode {episode}, step {step}\n{_standing(info)}")
            if over:
                break
            observation, _, terminated, truncated, info = env.step(policy(observation))
            step, over = step + 1, terminated or truncated


def _standing(info: dict[str, Any]) -> str:
    """An arm has too many angles for a line."""
    if "lean_deg" in info:
        return f"arm {info['angle_deg']:.1f}°\npendulum {abs(info['lean_deg']):.1f}° from upright"
    if "passive" in info and "goal" in info:  # a goal of the task's own is for what its sensors read
        return "sensed {}\ngoal {}".format(
            *(", ".join(f"{x:.3g}" for x in np.ravel(info[key])) for key in ("passive", "goal"))
        )
    angles_deg, goals_deg = np.ravel(info["angle_deg"]), np.ravel(info["goal_deg"])
    if len(angles_deg) < ARM_JOINTS:
        return "angle {}\ngoal {}".format(
            *(", ".join(f"{each:.1f}°" for each in row) for row in (angles_deg, goals_deg))
        )
    tip = f"\ntip {1000 * math.dist(info['tip_m'], info['goal_m']):.1f} mm off" if "tip_m" in info else ""
    return f"worst joint {np.abs(angles_deg - goals_deg).max():.1f}° off{tip}"


def _captioned(env: ServoEnv, caption: str) -> Image.Image:
    image = Image.fromarray(np.asarray(env.render()))
    ImageDraw.Draw(image).text((8, 6), caption, fill="black", font_size=14)
    return image.quantize(method=Image.Quantize.FASTOCTREE)
