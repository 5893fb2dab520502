"""Instructions drawn on Fashion-MNIST (Xiao et al., 2017), for `etude lab flow`.

    python drawings.py pairs /usr/share/datasets/fashion-mnist

A word asks for such a thing, an arrow moves the thing, and a box erases. The test pairs have
other garments, another font, and places that no training pair has.
"""

import argparse
import gzip
import json
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

WORDS = {0: "top", 1: "pants", 8: "bag", 9: "boot"}
FONTS = {"train": ["DejaVu Sans", "DejaVu Serif", "STIXGeneral"], "test": ["DejaVu Sans Mono"]}
MOVES = [(6, 0), (-6, 0), (0, 6), (0, -6)]


def fashion(folder, split):
    name = "train" if split == "train" else "t10k"
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / f"{name}-{part}-ubyte.gz").read_bytes()), np.uint8)
        for part in ("images-idx3", "labels-idx1")
    )
    kept = np.isin(labels[8:], list(WORDS))
    return pixels[16:].reshape(-1, 28, 28)[kept], labels[8:][kept]


def placed(thing, x, y):
    picture = Image.new("RGB", (32, 32))
    picture.paste(thing, (x, y))
    return picture


def pair(task, pixels, label, split, chance):
    """The input, the source if it is an edit, the target, and what a judge needs to know."""
    thing = Image.fromarray(pixels)
    x, y = chance.integers(6, 12, 2).tolist()
    while ((x + y) % 4 == 0) != (split == "test"):
        x, y = chance.integers(6, 12, 2).tolist()
    if task == "draw":
        canvas, file = (
            Image.new("RGB", (32, 32)),
            font_manager.findfont(chance.choice(FONTS[split])),
        )
        font = ImageFont.truetype(file, int(chance.integers(9, 12)))
        ImageDraw.Draw(canvas).text((x + 7, y + 7), WORDS[label], "yellow", font, anchor="mm")
        return canvas, None, placed(thing, 2, 2), {"label": int(label)}
    if task == "move":
        small, (dx, dy) = thing.resize((14, 14)), MOVES[chance.integers(4)]
        source, tip = placed(small, x, y), (x + 7 + dx, y + 7 + dy)
        pen = ImageDraw.Draw(canvas := source.copy())
        pen.line([(x + 7, y + 7), tip], "red")
        pen.circle(tip, 1, "red")
        return canvas, source, placed(small, x + dx, y + dy), {}
    source, box = placed(thing, 2, 2), (x, y, x + 11, y + 11)
    canvas, target = source.copy(), source.copy()
    ImageDraw.Draw(canvas).rectangle(box, outline="lime")
    ImageDraw.Draw(target).rectangle(box, "black")
    return canvas, source, target, {"box": box}


def write(folder, fashion_folder, counts=(9000, 300)):
    chance = np.random.default_rng(0)
    for split, count in zip(("train", "test"), counts, strict=True):
        (pixels, labels), about = fashion(fashion_folder, split), {}
        for number in range(count):
            task = ("draw", "move", "erase")[number % 3]
            name = f"{task}-{number}"
            *pictures, about[name] = pair(task, pixels[number], labels[number], split, chance)
            for part, picture in zip(("input", "source", "target"), pictures, strict=True):
                if picture is not None:
                    (folder / split / part).mkdir(parents=True, exist_ok=True)
                    picture.save(folder / split / part / f"{name}.png")
        (folder / split / "about.json").write_text(json.dumps(about))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("fashion_folder", type=Path)
    write(**vars(parser.parse_args()))
