"""Choose, track, anchor, expand and build."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache

import numpy as np
from PIL import Image as Pillow
from scipy.spatial import KDTree
from sklearn.cluster import DBSCAN

from etude.lab.localisation.perception import Perception
from etude.lab.localisation.query import Query
from etude.lab.pictures import Array, read_levels, read_picture
from etude.lab.scenes import Camera, Frame

OCCLUSION, VOXEL, NEIGHBOURS, CLUSTER_GAP, CLUSTER_POINTS = 0.4, 0.02, 20, 0.05, 10
LEAST_OVERLAP = 0.1
Masks = dict[int, Array]
"""By frame."""


def seen_at(point: Array, camera: Camera, depths: Array) -> tuple[int, int] | None:
    """Its column and row, unless it is out of the picture or well behind what is there."""
    pixels, distances, is_inside = camera.project(point[None], depths.shape[::-1])
    column, row = pixels[0].tolist()
    if is_inside[0] and depths[row, column] > 0 and distances[0] <= depths[row, column] + OCCLUSION:
        return column, row
    return None


def box_of(points: Array) -> Array | None:
    """The lowest and highest corner of their main cluster. With none, the gap is widened."""
    points = points[np.unique((points // VOXEL).astype(int), axis=0, return_index=True)[1]]
    if len(points) > NEIGHBOURS:
        apart = KDTree(points).query(points, NEIGHBOURS + 1)[0][:, 1:].mean(1)
        points = points[apart <= apart.mean() + 2 * apart.std()]
        for gap in (CLUSTER_GAP, 2 * CLUSTER_GAP, 4 * CLUSTER_GAP):
            clusters = DBSCAN(gap, min_samples=CLUSTER_POINTS).fit_predict(points)
            if (clusters >= 0).mean() > 0.5:
                points = points[clusters == np.bincount(clusters[clusters >= 0]).argmax()]
                break
    return np.array([points.min(0), points.max(0)]) if len(points) else None


def box_iou(first: Array | None, second: Array) -> float:
    if first is None:
        return 0.0
    shared = (np.minimum(first[1], second[1]) - np.maximum(first[0], second[0])).clip(0).prod()
    union = (first[1] - first[0]).prod() + (second[1] - second[0]).prod() - shared
    return float(shared / union) if union else 0.0


class Scene:
    """Pictures are scaled to their depth maps, whose intrinsics then hold for both."""

    def __init__(
        self,
        frames: Sequence[Frame],
        perception: Perception,
        depth_scale: float,
        on_frame: Callable[[], None] = lambda: None,
    ) -> None:
        self.frames, self._perception, self._scale = frames, perception, depth_scale
        self._on_frame, self._relaxed = on_frame, set[str]()
        self.depths = lru_cache(64)(self._depths)
        self._found = cache(self._detect)

    def _depths(self, frame: int) -> Array:
        path = self.frames[frame].depth
        assert path is not None
        return np.nan_to_num(read_levels(path) / self._scale, posinf=0)

    def picture(self, frame: int) -> Pillow.Image:
        return read_picture(self.frames[frame].picture).resize(self.depths(frame).shape[::-1])

    def instances(self, frame: int, name: str) -> list[Array]:
        return self._found(frame, name, name in self._relaxed)

    def _detect(self, frame: int, name: str, is_relaxed: bool) -> list[Array]:
        """Those of which some depth is known."""
        masks = self._perception.detect(self.picture(frame), name, is_relaxed)
        self._on_frame()
        return [mask for mask in masks if self.depths(frame)[mask].any()]

    def points(self, masks: Mapping[int, Array]) -> Array:
        parts = [np.zeros((0, 3))]
        for frame, mask in masks.items():
            rows, columns = np.nonzero(mask & (self.depths(frame) > 0))
            pixels = np.column_stack([columns, rows])
            parts.append(self.frames[frame].camera.lift(pixels, self.depths(frame)[rows, columns]))
        return np.concatenate(parts)

    def choose(self, query: Query) -> tuple[int, int] | None:
        """A frame, and an instance in it. The best frame shows the landmark and the most of the
        class, and of those the least seen one best."""

        def merit(frame: int) -> tuple[bool, int, int]:
            masks = self.instances(frame, query.name)
            has_landmark = bool(masks and query.landmark and self.instances(frame, query.landmark))
            sizes = [int(mask.sum()) for mask in masks]
            whole = [size for size in sizes if size > max(sizes) / 8]
            if not query.relation:
                return False, bool(masks), max(sizes, default=0)
            return has_landmark, len(whole), min(whole, default=0)

        if not any(self.instances(frame, query.name) for frame in range(len(self.frames))):
            self._relaxed.add(query.name)
        best = max(range(len(self.frames)), key=merit)
        instances, landmarks = (
            [self.points({best: mask}) for mask in self.instances(best, name)] if name else []
            for name in (query.name, query.landmark)
        )
        return (best, query.choose(instances, landmarks)) if instances else None

    def track(self, name: str, start: int, instance: int, most: int) -> Masks:
        """Both ways, until no instance lies where the first would now be seen. Going by the last
        frame's would drift to a neighbour whose mask it had merged with."""
        masks = {start: self.instances(start, name)[instance]}
        ends, points = [(start, 1), (start, -1)], self.points(masks)
        while ends and len(masks) < most:
            last, way = ends.pop(0)
            if 0 <= (frame := last + way) < len(self.frames):
                size = self.depths(frame).shape[::-1]
                pixels, _, is_inside = self.frames[frame].camera.project(points, size)
                columns, rows = pixels[is_inside].T
                found = self.instances(frame, name)
                shares = [mask[rows, columns].sum() / len(points) for mask in found]
                if max(shares, default=0) >= LEAST_OVERLAP:
                    masks[frame] = found[int(np.argmax(shares))]
                    ends.append((frame, way))
        return masks

    def expand(self, tracked: Masks, most: int) -> Masks:
        """With the other frames that see the mean of the tracked points."""
        anchor, masks = self.points(tracked).mean(0), dict(tracked)
        others = (frame for frame in range(len(self.frames)) if frame not in tracked)
        pixels = {n: seen_at(anchor, self.frames[n].camera, self.depths(n)) for n in others}
        seen = [(frame, pixel) for frame, pixel in pixels.items() if pixel is not None]
        for place in np.linspace(0, len(seen) - 1, min(most, len(seen)), dtype=int):
            frame, (column, row) = seen[place]
            masks[frame] = self._perception.segment(self.picture(frame), column, row)
        return masks
