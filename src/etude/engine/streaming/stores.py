"""Where experts lie on the disk: in the model's own files, or in one file of 4-bit blocks."""

import hashlib
import json
import math
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from transformers.utils.hub import cached_file

from etude.core.errors import InputError, Unreadable
from etude.core.files import atomically, writing
from etude.core.paths import cache_home
from etude.core.text import byte_size, describe
from etude.engine.streaming.rounding import GROUP, GROUP_BYTES, to_four_bits

FOLDER = "experts-1"
"""With the version of its files."""
PAGE = 4096
DTYPES = {"BF16": torch.bfloat16, "F16": torch.float16, "F32": torch.float32}
PARTS = {"gate_up_proj": 0, "input_linear": 0, "gate_proj": 0, "w1": 0, "up_proj": 1, "w3": 1}
PARTS |= {"down_proj": 2, "output_linear": 2, "w2": 2}
"""An expert's tensors, by their place in its block."""
_NAME = re.compile(
    r"(?:(?:model|language_model)\.)+layers\.(\d+)\."
    r"(?:\w+\.experts\.(?:(\d+)\.)?|block_sparse_moe\.)(\w+)(?:\.weight)?"
)


class Extent(NamedTuple):
    path: Path
    start: int
    size: int


@dataclass(frozen=True)
class ExpertShape:
    """Of one layer's experts. Each has a matrix for its gate and input, and one for its output."""

    layer: int
    count: int
    width: int
    inner: int

    @property
    def matrices(self) -> tuple[tuple[int, int], ...]:
        return (2 * self.inner, self.width), (self.width, self.inner)


class ExpertStore(Protocol):
    def matrices(self, shape: ExpertShape, block: Tensor) -> list[Tensor]:
        """Views of a block's bytes."""

    def block_bytes(self, shape: ExpertShape) -> int: ...

    def read(self, shape: ExpertShape, expert: int, into: Tensor) -> None:
        """Any thread may call it."""


def _read(extents: Sequence[Extent], into: Tensor) -> None:
    rest = into.numpy().data
    for path, start, size in extents:
        try:
            with path.open("rb", buffering=0) as file:
                file.seek(start)
                is_whole = file.readinto(rest[:size]) == size
        except OSError as error:
            raise Unreadable(f"Cannot read an expert from {path}. {describe(error)}") from error
        if not is_whole:
            raise Unreadable(f"{path} is damaged: it ends within an expert.")
        rest = rest[size:]


class ModelFiles:
    """The experts as they were published, so nothing is copied and nothing is lost."""

    def __init__(self, name: str, shapes: Sequence[ExpertShape]) -> None:
        self.files = _weight_files(name)
        unknown = InputError(f"--expert-memory cannot read the layout of the experts in {name}.")
        by_layer = {shape.layer: shape for shape in shapes}
        counts = {shape.layer: shape.count for shape in shapes}
        found: dict[tuple[int, int], dict[int, Extent]] = defaultdict(dict)
        dtypes = set()
        for path in self.files:
            for key, dtype, size, whole in _tensors_in(path):
                if not (match := _NAME.fullmatch(key)) or match[3] not in PARTS:
                    continue
                layer, is_stack = int(match[1]), match[2] is None
                experts = range(counts.get(layer, 0)) if is_stack else [int(match[2])]
                part, shape = PARTS[match[3]], by_layer.get(layer)
                if shape and size[-1] != (shape.inner if part == 2 else shape.width):
                    raise unknown
                for place, expert in enumerate(experts):
                    length = whole.size // len(experts)
                    own = Extent(path, whole.start + place * length, length)
                    found[layer, expert][part] = own
                    dtypes.add(dtype)
        self._extents = {key: [own[i] for i in sorted(own)] for key, own in found.items()}
        if len(dtypes) != 1 or not dtypes <= DTYPES.keys():
            raise unknown
        self.dtype = DTYPES[dtypes.pop()]
        for shape in shapes:
            stored = (self._extents.get((shape.layer, each), []) for each in range(shape.count))
            if {sum(e.size for e in each) for each in stored} != {self.block_bytes(shape)}:
                raise unknown

    def block_bytes(self, shape: ExpertShape) -> int:
        return sum(map(math.prod, shape.matrices)) * self.dtype.itemsize

    def matrices(self, shape: ExpertShape, block: Tensor) -> list[Tensor]:
        parts = block.view(self.dtype).split(list(map(math.prod, shape.matrices)))
        return [part.view(size) for part, size in zip(parts, shape.matrices, strict=True)]

    def read(self, shape: ExpertShape, expert: int, into: Tensor) -> None:
        _read(self._extents[shape.layer, expert], into)


def _weight_files(name: str) -> list[Path]:
    def find(file: str) -> str | None:
        return cached_file(name, file, _raise_exceptions_for_missing_entries=False)

    if whole := find("model.safetensors"):
        return [Path(whole)]
    if not (index := find("model.safetensors.index.json")):
        raise InputError(f"--expert-memory needs weights in safetensors, and {name} has none.")
    shards = set(json.loads(Path(index).read_bytes())["weight_map"].values())
    return [Path(find(shard) or shard) for shard in sorted(shards)]


def _tensors_in(path: Path) -> list[tuple[str, str, list[int], Extent]]:
    """safetensors does not tell where a tensor lies."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    found = []
    for key, entry in header.items():
        first, stop = entry["data_offsets"]
        extent = Extent(path, 8 + length + first, stop - first)
        found.append((key, entry["dtype"], entry["shape"], extent))
    return found


class RoundedFile:
    """It lies in the user's cache, and is made when it is missing or has the wrong size. Each
    expert is a block of whole pages that ends in its CRC-32, which is checked at its first read."""

    def __init__(self, exact: ModelFiles, shapes: Sequence[ExpertShape]) -> None:
        if any(shape.width % GROUP or shape.inner % GROUP for shape in shapes):
            raise InputError(f"--expert-bits 4 needs experts whose sizes are multiples of {GROUP}.")
        files = [(str(f.resolve()), f.stat().st_size, f.stat().st_mtime_ns) for f in exact.files]
        digest = hashlib.blake2b(json.dumps(files).encode(), digest_size=8).hexdigest()
        self.path = cache_home() / FOLDER / f"{digest}.bin"
        self._starts: dict[int, int] = {}
        self._checked: set[tuple[int, int]] = set()
        size = 0
        for shape in shapes:
            self._starts[shape.layer] = size
            size += shape.count * self.block_bytes(shape)
        if not (self.path.is_file() and self.path.stat().st_size == size):
            self._make(exact, shapes, size)

    def _make(self, exact: ModelFiles, shapes: Sequence[ExpertShape], size: int) -> None:
        shown = Path(f"{self.path} ({byte_size(size)} of experts)")
        with writing(shown):
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with (
            atomically(self.path, shared_folder=True, shown_as=shown) as partial,
            partial.open("wb") as file,
        ):
            for shape in shapes:
                block = torch.empty(exact.block_bytes(shape), dtype=torch.uint8)
                for expert in range(shape.count):
                    exact.read(shape, expert, block)
                    rounded = (to_four_bits(m).numpy().data for m in exact.matrices(shape, block))
                    content = b"".join(rounded).ljust(self.block_bytes(shape) - 4, b"\0")
                    file.write(content + zlib.crc32(content).to_bytes(4, "little"))

    def block_bytes(self, shape: ExpertShape) -> int:
        used = sum(map(math.prod, shape.matrices)) // GROUP * GROUP_BYTES + 4
        return math.ceil(used / PAGE) * PAGE

    def matrices(self, shape: ExpertShape, block: Tensor) -> list[Tensor]:
        sizes = [math.prod(size) // GROUP * GROUP_BYTES for size in shape.matrices]
        parts = block[: sum(sizes)].split(sizes)
        return [part.view(size[0], -1) for part, size in zip(parts, shape.matrices, strict=True)]

    def read(self, shape: ExpertShape, expert: int, into: Tensor) -> None:
        size = self.block_bytes(shape)
        _read([Extent(self.path, self._starts[shape.layer] + expert * size, size)], into)
        if (shape.layer, expert) in self._checked:
            return
        content = into.numpy().data
        if zlib.crc32(content[:-4]) != int.from_bytes(content[-4:], "little"):
            with writing(self.path):
                self.path.unlink(missing_ok=True)
            raise Unreadable(
                f"The file of rounded experts, {self.path}, was damaged and is now deleted. "
                "Run the command again, and it is made anew."
            )
        self._checked.add((shape.layer, expert))
