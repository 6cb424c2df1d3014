"""Properties of the line parser, on the output of boards that are drawn at random."""

import math
import random
import tracemalloc

import pytest

from servo_rl.driver.sensor_lines import LineParser

SEEDS = range(60)
LEARNING_LINES = 8
GREETINGS = (b"ets Jul 29 2019 12:21:46", b"rst:0x1 (POWERON_RESET),boot:0x13", b"AS5600 found at 54", b"ready", b"")


def printed(rng, lines=60):
    """What a sketch prints, and each line's numbers."""
    columns, separator = rng.randint(1, 5), rng.choice([" ", "\t", ",", ", ", ";", " | "])
    label = rng.choice(["", "", "{}:", "{}: ", "{}=", "{} "])
    names = rng.sample(["angle", "A0", "x_1", "ball", "Speed", "t", "enc2"], columns)
    formats, end = [rng.choice([".0f", ".2f", "+.1f", "8.3f", ".4e"]) for _ in names], rng.choice(["\r\n", "\n", "\r"])
    texts = [[format(rng.uniform(-5000, 5000), each) for each in formats] for _ in range(lines)]
    output = [separator.join(label.format(name) + text for name, text in zip(names, row, strict=True)) for row in texts]
    return [(line + end).encode() for line in output], [list(map(float, row)) for row in texts]


def parsed(rng, data):
    """In bursts of any size, as USB hands them over."""
    parser, readings, start = LineParser(), [], 0
    while start < len(data):
        size = rng.choice([1, 3, 17, 64, 500])
        readings += parser.feed(data[start : start + size])
        start += size
    return readings


@pytest.mark.parametrize("seed", SEEDS)
def test_after_any_boot_it_gives_just_the_lines_that_were_printed(seed):
    rng = random.Random(seed)
    lines, numbers = printed(rng)
    boot = rng.randbytes(rng.randrange(300)) + b"\r\n".join(rng.choices(GREETINGS, k=rng.randrange(5))) + b"\r\n"
    half_line = lines[0][rng.randrange(1, len(lines[0])) :]
    readings = parsed(rng, rng.choice([boot, half_line]) + b"".join(lines[1:]) + lines[0][:-2])
    assert len(readings) >= len(numbers) - LEARNING_LINES
    assert readings == numbers[-len(readings) :]


@pytest.mark.parametrize("seed", SEEDS)
def test_messages_among_the_readings_lose_none_and_add_none(seed):
    rng = random.Random(seed)
    lines, numbers = printed(rng)
    for place in sorted(rng.sample(range(LEARNING_LINES + 1, len(lines)), 5), reverse=True):
        lines.insert(place, rng.choice(GREETINGS) + b"\r\n")
    readings = parsed(rng, b"".join(lines))
    assert readings == numbers[-max(len(readings), len(numbers) - LEARNING_LINES) :]


def test_what_an_arduino_prints_for_a_bad_float_keeps_its_column():
    (reading,) = LineParser().feed(b"1 2 3 4 5\n" * 7 + b"nan ovf -inf 1e999 7\n")[-1:]
    assert [math.isnan(number) for number in reading] == [True] * 4 + [False]
    assert reading[4] == 7


def test_a_stream_with_no_line_ends_takes_no_memory():
    parser = LineParser()
    tracemalloc.start()
    readings = [reading for _ in range(500) for reading in parser.feed(b"123 " * 1000)]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert not readings
    assert peak_bytes < 200_000
