"""Two stick hands before a simulated event camera, for `etude lab hands`.

python stick_hands.py hands --count 200
"""

import argparse
from pathlib import Path

import h5py
import numpy as np
from scipy.ndimage import gaussian_filter, shift
from scipy.spatial.transform import Rotation

SIZE, CONTRAST, MM_A_PIXEL, SECONDS_A_FRAME, PICTURES_A_FRAME = 64, 0.2, 6, 0.033, 2
SPLAY, BONES = [-0.9, -0.35, 0, 0.3, 0.6], [[45, 35, 30], *[[70, 30, 22, 18]] * 4]


def fired(level, brightness):
    """The signed number of events, and the log brightness at which each pixel last fired."""
    counts = np.trunc((np.log(brightness) - level) / CONTRAST).astype(int)
    return counts, level + CONTRAST * counts


def hand(pose, side):
    """20 joints in millimetres, from the wrist, and the pairs of them that are bones."""
    joints, bones = [np.zeros(3)], []
    for splay, lengths, bend in zip(SPLAY, BONES, 0.35 * (1 + pose[:5]), strict=True):
        for number, length in enumerate(lengths):
            bones.append((len(joints) - 1 if number else 0, len(joints)))
            flat, deep = np.cos(number * bend), np.sin(number * bend)
            way = np.array([side * flat * np.sin(splay), -flat * np.cos(splay), deep])
            joints.append(joints[bones[-1][0]] + length * way)
    return Rotation.from_rotvec(pose[5:8] * [0.4, 0.4, 0.6]).apply(joints), np.array(bones)


def mask_of(joints, bones):
    starts, ends = joints[bones.T, :2, None].astype(np.float32)
    pixels, along = (
        np.indices((SIZE, SIZE), np.float32)[::-1].reshape(2, -1) - starts,
        ends - starts,
    )
    shares = ((pixels * along).sum(1) / (np.square(along).sum(1) + 1e-6)).clip(0, 1)
    return (np.square(pixels - shares[:, None] * along).sum(1).min(0) < 2.5).reshape(SIZE, SIZE)


def write_recording(folder, chance, frames=30):
    """The head moves too, and now and then a hand is absent."""
    speeds, phases = chance.uniform(2, 7, (2, 10)), chance.uniform(0, 7, (2, 10))
    present = [(0, 1), (0, 1), (0, 1), (0,), (1,)][chance.integers(5)]
    scene, drift = (
        np.exp(1.5 * gaussian_filter(chance.normal(size=(SIZE, SIZE)), 2)),
        chance.normal(0, 15, 2),
    )
    level, events, labels = None, [], []
    for number in range(frames * PICTURES_A_FRAME + 1):
        time = number * SECONDS_A_FRAME / PICTURES_A_FRAME
        picture = 60 * shift(scene, drift * time, order=1, mode="grid-wrap")
        joints, masks = np.full((2, 20, 3), np.nan), np.zeros((2, SIZE, SIZE), bool)
        for which in present:
            pose, side = np.sin(speeds[which] * time + phases[which]), 2 * which - 1
            joints[which], bones = hand(pose, side)
            wrist = np.array([32 + 13 * side + 7 * pose[8], 44 + 8 * pose[9], 0])
            masks[which] = mask_of(joints[which] / MM_A_PIXEL + wrist, bones)
            picture[masks[which]] = 140 + 40 * which
        counts, level = fired(np.log(picture) if level is None else level, picture)
        rows, columns = (each.repeat(np.abs(counts[counts != 0])) for each in counts.nonzero())
        times = time - chance.random(len(rows)) * SECONDS_A_FRAME / PICTURES_A_FRAME
        events.append(np.array([1e6 * times, columns, rows, counts[rows, columns] > 0], int))
        if number and number % PICTURES_A_FRAME == 0:
            labels.append((time, joints, masks))
    folder.mkdir(parents=True)
    with h5py.File(folder / "events.h5", "w") as file:
        for name, values in zip("txyp", np.hstack(events), strict=True):
            file[f"events/{name}"] = values.astype(np.int32)
    times, joints, masks = zip(*labels, strict=True)
    np.savez_compressed(folder / "labels.npz", t=times, joints=joints, masks=masks)


def write(folder, count, frames=30):
    chance = np.random.default_rng(0)
    for number in range(count):
        write_recording(folder / f"motion{number}", chance, frames)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=200)
    write(**vars(parser.parse_args()))
