"""Drawn scenes of known geometry, with a question for each of six spatial capabilities."""

import io
import math
import random
from collections.abc import Callable
from typing import TYPE_CHECKING

from etude.core.images import Image
from etude.core.messages import Message, Text
from etude.core.task import Task
from etude.tasks.options import Options

if TYPE_CHECKING:
    from PIL.ImageDraw import ImageDraw

SIDE, MIDDLE, RADIUS = 256, 128, 14
COLOURS = ["red", "blue", "green", "orange"]
HEADINGS = ((0, -1), (1, 0), (0, 1), (-1, 0))
"""Clockwise from the top of the image."""

Point = tuple[float, float]
Question = tuple[str, list[str], str]
"""Its text, any options, and the answer."""


def _dot(canvas: "ImageDraw", centre: Point, colour: str) -> None:
    x, y = centre
    canvas.ellipse((x - RADIUS, y - RADIUS, x + RADIUS, y + RADIUS), fill=colour)


def _moved(start: Point, heading: int, distance: float) -> Point:
    x, y = HEADINGS[heading % 4]
    return start[0] + x * distance, start[1] + y * distance


def _near_middle(chance: random.Random) -> Point:
    return MIDDLE + chance.randint(-25, 25), MIDDLE + chance.randint(-25, 25)


def measurement(canvas: "ImageDraw", chance: random.Random) -> Question:
    known, wanted = chance.sample(range(3, 21), 2)
    unit = chance.uniform(7, 11)
    for top, length, colour in ((80, known, "red"), (150, wanted, "blue")):
        canvas.rectangle((15, top, 15 + length * unit, top + 24), fill=colour)
    return f"The red bar is {known} cm long. How many cm long is the blue bar?", [], str(wanted)


def relations(canvas: "ImageDraw", chance: random.Random) -> Question:
    places = ["above it", "to its right", "below it", "to its left"]
    (one, other), heading, start = (
        chance.sample(COLOURS, 2),
        chance.randrange(4),
        _near_middle(chance),
    )
    _dot(canvas, start, other)
    _dot(canvas, _moved(start, heading, chance.randint(50, 85)), one)
    return f"Look at the {other} circle. Where is the {one} circle?", places, places[heading]


def reconstruction(canvas: "ImageDraw", chance: random.Random) -> Question:
    heights = chance.sample(range(1, 10), 4)
    for place, height in enumerate(heights):
        row, column = divmod(place, 2)
        left, top = 48 + 80 * column, 48 + 80 * row
        canvas.rectangle((left, top, left + 80, top + 80), outline="black", width=3)
        canvas.text((left + 40, top + 40), str(height), fill="black", anchor="mm", font_size=48)
    column = chance.randrange(2)
    question = (
        "Four towers of cubes are seen from above, each with its height. Someone looks at them "
        f"from the image's lower edge. How high is the {('left', 'right')[column]} half of the "
        "outline that they see?"
    )
    answer = max(heights[column], heights[column + 2])
    return question, [f"{height} high" for height in sorted(heights)], f"{answer} high"


def perspective(canvas: "ImageDraw", chance: random.Random) -> Question:
    places = ["ahead of them", "to their right", "behind them", "to their left"]
    facing, turn, start = chance.randrange(4), chance.randrange(4), _near_middle(chance)
    tail = _moved(start, facing, -20)
    corners = [
        _moved(start, facing, 28),
        _moved(tail, facing + 1, 12),
        _moved(tail, facing - 1, 12),
    ]
    canvas.polygon(corners, fill="black")
    _dot(canvas, _moved(start, facing + turn, 80), colour := chance.choice(COLOURS))
    question = (
        "The black triangle is a person seen from above, who faces where its sharp tip points. "
        f"Where is the {colour} circle?"
    )
    return question, places, places[turn]


def folding(canvas: "ImageDraw", chance: random.Random) -> Question:
    canvas.line((MIDDLE, 0, MIDDLE, SIDE), fill="grey", width=3)
    near, far = chance.randint(25, 45), chance.randint(85, 105)
    rows = (chance.randint(40, 100), chance.randint(156, 216))
    places = [(distance, y) for distance in (near, far) for y in rows]
    colours = chance.sample(COLOURS, 4)
    for (distance, y), colour in zip(places, colours, strict=True):
        _dot(canvas, (MIDDLE + distance, y), colour)
    chosen = chance.randrange(4)
    _dot(canvas, (MIDDLE - places[chosen][0], places[chosen][1]), "black")
    question = "The sheet is folded along the grey line. Which circle lands on the black one?"
    return question, COLOURS, colours[chosen]


def combined(canvas: "ImageDraw", chance: random.Random) -> Question:
    while True:
        points = sorted((chance.randint(20, 236), chance.randint(20, 236)) for _ in COLOURS)
        nearest, second, _ = sorted(points[1:], key=lambda point: math.dist(point, points[0]))
        lead = math.dist(second, points[0]) - math.dist(nearest, points[0])
        spacing = min(math.dist(a, b) for place, a in enumerate(points) for b in points[:place])
        if min(lead, points[1][0] - points[0][0], spacing - RADIUS) > 2 * RADIUS:
            break
    colours = chance.sample(COLOURS, 4)
    for point, colour in zip(points, colours, strict=True):
        _dot(canvas, point, colour)
    question = "Find the circle that is furthest to the left. Which other one is nearest to it?"
    return question, COLOURS, colours[points.index(nearest)]


CAPABILITIES: dict[str, Callable[["ImageDraw", random.Random], Question]] = {
    "measurement": measurement,
    "relations": relations,
    "mental reconstruction": reconstruction,
    "perspective": perspective,
    "deformation and assembly": folding,
    "combined reasoning": combined,
}


def questions(items: int, seed: int) -> list[Task]:
    """Each has its capability as its kind."""
    import PIL.Image
    import PIL.ImageDraw

    made, names = [], list(CAPABILITIES)
    for item in range(items):
        name, chance = names[item % len(names)], random.Random(f"{seed} {item}")
        pixels, file = PIL.Image.new("RGB", (SIDE, SIDE), "white"), io.BytesIO()
        text, texts, answer = CAPABILITIES[name](PIL.ImageDraw.Draw(pixels), chance)
        pixels.save(file, "PNG")
        if texts:
            listed = Options(texts, [])
            text, answer = f"{text}\n{listed.listed()}", listed.as_answer(answer, "text")
        message = Message("user", (Image.of(file.getvalue()), Text(text)))
        made.append(Task(f"scene-{item}", (message,), (answer,), kind=name))
    return made
