"""Ray-cast rooms of boxes and spheres, for `etude lab locate` and `label --unit points`.

python rooms.py rooms --count 30
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"red": (220, 40, 40), "green": (40, 200, 40), "blue": (40, 70, 220)}
WALL, FLOOR = (200, 200, 200), (110, 105, 100)
ROOM = np.array([[-3, -3, 0], [3, 3, 2.6]])
PARTITION = np.array([[1.55, -0.7, 0], [1.65, 0.7, 2.6]])


def furnish(chance):
    """Each thing is a colour, whether it is round, and its corners. Two are red."""
    turn, things = chance.uniform(0, 2 * np.pi), []
    for place, colour in enumerate(chance.permutation(["red", "red", "green", "blue"])):
        angle = turn + place * np.pi / 2 + chance.uniform(-0.3, 0.3)
        is_round = bool(chance.random() < 0.5)
        sides = chance.uniform(0.35, 0.6, 1 if is_round else 3) * np.ones(3)
        low = np.array([0.85 * np.cos(angle), 0.85 * np.sin(angle), sides[2] / 2]) - sides / 2
        things.append((str(colour), is_round, np.array([low, low + sides])))
    return things


def looking(eye, target):
    ahead = (target - eye) / np.linalg.norm(target - eye)
    right = np.cross(ahead, [0, 0, 1])
    right /= np.linalg.norm(right)
    pose = np.eye(4)
    pose[:3] = np.column_stack([right, np.cross(ahead, right), ahead, eye])
    return pose


def hit(eye, rays, is_round, corners, from_inside=False):
    """How far along each ray, and the surface's normal there."""
    if is_round:
        middle, radius = corners.mean(0), (corners[1, 0] - corners[0, 0]) / 2
        a, b = np.square(rays).sum(1), rays @ (middle - eye)
        square = b**2 - a * (np.square(middle - eye).sum() - radius**2)
        far = (b - np.sqrt(square.clip(0))) / a
        normals = (eye + far[:, None] * rays - middle) / radius
        return np.where((square > 0) & (far > 0), far, np.inf), normals
    ends = (corners[:, None] - eye) / np.where(rays == 0, 1e-12, rays)
    enters, leaves = ends.min(0), ends.max(0)
    if from_inside:
        return leaves.min(1), np.eye(3)[leaves.argmin(1)]
    is_hit = (enters.max(1) < leaves.min(1)) & (enters.max(1) > 0)
    return np.where(is_hit, enters.max(1), np.inf), np.eye(3)[enters.argmax(1)]


def render(things, pose, intrinsics, size):
    """The picture, its depths, and each pixel's point and class."""
    rows, columns = np.indices(size[::-1]).reshape(2, -1)
    pixels = np.column_stack([columns, rows, np.ones(len(rows))])
    eye, rays = pose[:3, 3], pixels @ np.linalg.inv(intrinsics).T @ pose[:3, :3].T
    hits = [hit(eye, rays, False, ROOM, from_inside=True), hit(eye, rays, False, PARTITION)]
    hits += [hit(eye, rays, is_round, corners) for _, is_round, corners in things]
    distances, normals = (np.array(each) for each in zip(*hits, strict=True))
    nearest, depths = distances.argmin(0), distances.min(0)
    points = eye + depths[:, None] * rays
    names = np.array(["wall", "wall", *("sphere" if thing[1] else "box" for thing in things)])
    paint = np.array([WALL, WALL, *(COLOURS[thing[0]] for thing in things)], float)[nearest]
    is_floor = (nearest == 0) & (points[:, 2] < 1e-6)
    paint[is_floor] = np.outer(1 + 0.3 * ((points[is_floor, :2] // 0.4).sum(1) % 2), FLOOR)
    light = 0.55 + 0.45 * np.abs(normals[nearest, np.arange(len(rays))] @ [0.3, 0.5, 0.81])
    picture = (paint * light[:, None]).clip(0, 255).astype(np.uint8).reshape(*size[::-1], 3)
    return picture, depths.reshape(size[::-1]), points, np.where(is_floor, "floor", names[nearest])


def write_room(folder, chance, frames=24, size=(128, 96)):
    """The camera goes round once, and passes behind a partition. Returns the things."""
    things, focal, clouds = furnish(chance), 0.8 * size[0], []
    intrinsics = np.array([[focal, 0, size[0] / 2], [0, focal, size[1] / 2], [0, 0, 1]])
    for part in ("color", "depth", "pose"):
        (folder / part).mkdir(parents=True)
    np.savetxt(folder / "intrinsic.txt", intrinsics)
    for frame, angle in enumerate(np.linspace(0, 2 * np.pi, frames, endpoint=False)):
        eye = np.array([2.4 * np.cos(angle), 2.4 * np.sin(angle), 1.2])
        pose = looking(eye, np.array([*chance.normal(0, 0.25, 2), 0.3]))
        picture, depths, *cloud = render(things, pose, intrinsics, size)
        Image.fromarray(picture).save(folder / f"color/{frame}.png")
        measured = 1000 * (depths + chance.normal(0, 0.005, depths.shape))
        measured[chance.random(depths.shape) < 0.02] = 0
        Image.fromarray(measured.astype(np.uint16)).save(folder / f"depth/{frame}.png")
        pose[:3, 3] += chance.normal(0, 0.005, 3)
        np.savetxt(folder / f"pose/{frame}.txt", pose)
        clouds.append(cloud)
    points, names = (np.concatenate(each) for each in zip(*clouds, strict=True))
    kept = np.unique((points // 0.05).astype(int) @ [1, 2**10, 2**20], return_index=True)[1]
    np.save(folder / "points.npy", points[kept] + chance.normal(0, 0.002, (len(kept), 3)))
    (folder / "labels.txt").write_text("".join(f"{name}\n" for name in names[kept]))
    return things


def write_examples(folder, chance, count=3):
    """Close views of each class. Objects stand on white."""
    intrinsics = np.array([[130, 0, 56], [0, 130, 56], [0, 0, 1]])
    for name in ("box", "sphere", "floor", "wall"):
        (folder / name).mkdir(parents=True)
        for number, colour in zip(range(count), COLOURS, strict=False):
            thing = (colour, name == "sphere", np.array([[-0.25, -0.25, 0], [0.25, 0.25, 0.5]]))
            eye = np.array([-1.0, chance.uniform(-0.8, 0.8), 0.9])
            target = {"floor": [-1.8, 0, 0], "wall": [-3, chance.uniform(1, 3), 1.8]}
            pose = looking(eye, np.array(target.get(name, [0, 0, 0.25])))
            picture, _, _, names = render([thing], pose, intrinsics, (112, 112))
            picture[names.reshape(112, 112) != name] = 255
            Image.fromarray(picture).save(folder / name / f"{number}.png")


def write(folder, count, seed=1, **sizes):
    chance, rows = np.random.default_rng(seed), []
    for number in range(count):
        things = write_room(folder / f"scenes/room{number}", chance, **sizes)
        green = next(corners for colour, _, corners in things if colour == "green")
        reds = [corners for colour, _, corners in things if colour == "red"]
        nearest = min(reds, key=lambda red: np.linalg.norm(red.mean(0) - green.mean(0)))
        rows.append([f"room{number}", "the green thing", *green.ravel()])
        rows.append([f"room{number}", "the red thing nearest the green one", *nearest.ravel()])
    header = ["scene", "query", "x_min", "y_min", "z_min", "x_max", "y_max", "z_max"]
    with (folder / "queries.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    write_examples(folder / "examples", chance)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=30)
    write(**vars(parser.parse_args()))
