"""Images' features, in memory and on disk. The tower is frozen, so they outlast every update."""

import os
import secrets
from collections import OrderedDict
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from etude.core.paths import cache_home

MEMORY_BYTES, DISK_BYTES = 256_000_000, 4_000_000_000
FOLDER = "image-features-1"
"""With the version of its files."""


class FeatureCache:
    """Both parts drop what was used longest ago. A disk that fails only costs time."""

    def __init__(self) -> None:
        self._folder = cache_home() / FOLDER
        self._held: OrderedDict[str, Tensor] = OrderedDict()
        self._held_bytes = 0
        self._disk_bytes: int | None = None

    def get(self, name: str) -> Tensor | None:
        if name in self._held:
            self._held.move_to_end(name)
            return self._held[name]
        path = self._path(name)
        try:
            features = load(path.read_bytes())["features"]
        except (OSError, SafetensorError, KeyError):
            return None
        with suppress(OSError):
            os.utime(path)
        self.hold(name, features)
        return features

    def put(self, name: str, features: Tensor, *, keeps: bool) -> None:
        """Only if it `keeps` them are they written to disk."""
        self.hold(name, features)
        if keeps:
            self.write(name, features)

    def hold(self, name: str, features: Tensor) -> None:
        if name in self._held:
            self._held_bytes -= self._held.pop(name).nbytes
        self._held[name] = features
        self._held_bytes += features.nbytes
        while self._held_bytes > MEMORY_BYTES and len(self._held) > 1:
            self._held_bytes -= self._held.popitem(last=False)[1].nbytes

    def write(self, name: str, features: Tensor) -> None:
        partial = self._path(secrets.token_hex(8))
        with suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            content = save({"features": features.contiguous()})
            self._make_room(len(content))
            try:
                partial.write_bytes(content)
                partial.replace(self._path(name))
            finally:
                partial.unlink(missing_ok=True)

    def _make_room(self, size: int) -> None:
        """For a tenth more, so that the folder is seldom listed."""
        if self._disk_bytes is None or self._disk_bytes + size > DISK_BYTES:
            files = [(path.stat(), path) for path in self._folder.iterdir()]
            self._disk_bytes = sum(status.st_size for status, _ in files)
            for status, path in sorted(files, key=lambda file: file[0].st_mtime_ns):
                if self._disk_bytes + size <= 0.9 * DISK_BYTES:
                    break
                path.unlink(missing_ok=True)
                self._disk_bytes -= status.st_size
        self._disk_bytes += size

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}.safetensors"
