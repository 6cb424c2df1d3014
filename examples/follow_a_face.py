"""Feed a pan-tilt head its goals, one line for each camera frame.

    servo-rl transfer track --bench hardware/xl330_pan_tilt.toml --backend mock --out runs/head
    python examples/follow_a_face.py | servo-rl run runs/head --backend mock --goal -

The face here is made up, so that this runs with no camera. Put your own detector in `find_face`, and for real servos
give `--bench` in place of `--backend mock`. Print each detection as it is: the policy does the smoothing.
"""

import math
import random
import sys
import time

FRAMES_PER_S = 15
DEG_PER_PIXEL = 60 / 640  # of a camera that stands still beside the head, and looks the same way
LOST_SHARE, NOISE_PIXELS = 0.05, 5.0


def find_face(time_s: float) -> tuple[int, int] | None:
    """Pixels to the right of the picture's centre and above it, or None if no face was found."""
    if random.random() < LOST_SHARE:
        return None
    right, up = 250 * math.sin(1.2 * time_s), 100 * math.sin(0.7 * time_s)
    return round(random.gauss(right, NOISE_PIXELS)), round(random.gauss(up, NOISE_PIXELS))


def main(seconds: float) -> None:
    for frame in range(round(seconds * FRAMES_PER_S)):
        if face := find_face(frame / FRAMES_PER_S):
            pan_deg, tilt_deg = (DEG_PER_PIXEL * pixels for pixels in face)
            print(f"{pan_deg:.2f},{tilt_deg:.2f}", flush=True)  # without the flush, lines wait in a buffer
        time.sleep(1 / FRAMES_PER_S)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 20.0)
