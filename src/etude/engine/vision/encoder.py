"""A model's way of reading images. Nothing of it is loaded until it is shown one."""

import hashlib
import inspect
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import PIL.Image
import torch
import transformers
from torch import Tensor

from etude.core.adapters import stack_of
from etude.core.errors import InputError, PromptTooLong
from etude.core.extras import quietly
from etude.core.images import Image
from etude.core.text import describe
from etude.engine.cpu.tower import tower_forwards
from etude.engine.forward.patching import Forwards, replaced
from etude.engine.forward.tree import Ids
from etude.engine.memory.plan import ComputePlan
from etude.engine.vision.families import FAMILIES, Family, Processed
from etude.engine.vision.feature_cache import FeatureCache
from etude.engine.vision.tokens import MOST_TOKENS, Span, ids_of, shifted
from etude.engine.vision.whole_model import load_towers
from etude.engine.weights.loading import fingerprint_of, reading_model

MOST_SHAPES = 20_000


class NoImages(InputError):
    """The model cannot be shown any."""


class _Shape(NamedTuple):
    text: str
    tokens: int
    columns: int


class ImageEncoder:
    """The vision tower and its connector are frozen, so each image goes through them once.

    Attributes:
        size: `--image-size`.
        cache: Of what was computed from images.
        passes: How many images have gone through the tower.
    """

    def __init__(
        self, name: str, tokenizer: Any, plan: ComputePlan, *, size: int, has_kernels: bool
    ) -> None:
        self.name, self.size = stack_of(name)[0], size
        self._tokenizer, self._has_kernels = tokenizer, has_kernels
        self._device, self._dtype = plan.device, getattr(torch, plan.dtype)
        self.cache = FeatureCache()
        self._shapes: dict[tuple[tuple[int, int], int], _Shape] = {}
        self.passes = 0

    @cached_property
    def family(self) -> Family:
        with quietly(), reading_model(self.name):
            config = transformers.AutoConfig.from_pretrained(self.name, trust_remote_code=False)
            if getattr(config, "image_token_id", None) is None:
                raise NoImages(
                    f"{self.name} reads only text, and was given an image. Choose a model such as "
                    "HuggingFaceTB/SmolVLM-256M-Instruct."
                )
            try:
                return FAMILIES.get(config.model_type, Family)(self.name, config, self._tokenizer)
            except Exception as error:  # A processor may lack its files, or a package.
                raise NoImages(f"Cannot show {self.name} an image. {describe(error)}") from error

    @cached_property
    def towers(self) -> Any:
        with quietly():
            return load_towers(self.name, self._device, self._dtype)

    @property
    def marks(self) -> tuple[str, str]:
        return self.family.mark, self.family.placeholder

    def text_of(self, image: Image) -> str:
        """What takes the place of its mark in a prompt."""
        return self._shape(image).text

    def with_ids(self, prompt: Ids, images: Sequence[Image]) -> Ids:
        """With the ids of `images`, in order, in place of its placeholders."""
        spans = list(map(self._span, images))
        shift, replacements = sum(span.lag for span in spans), []
        shifts = [shift]
        for span in spans:
            replacements.append(ids_of(replace(span, shift=shift)))
            shifts += [shift := shift - span.lag] * span.tokens
        own, placeholder = list(chain(*replacements)), self.family.config.image_token_id
        assert prompt.count(placeholder) == len(own)
        ids, used = [], 0
        for token in prompt:
            ids.append(own[used] if token == placeholder else shifted(token, shifts[used]))
            used += token == placeholder
        return tuple(ids)

    def features(self, image: Image, *, keeps: bool = False) -> Tensor:
        """See `Span`. Only if it `keeps` them are they written to disk, so that a server's clients
        leave nothing there."""
        name = self.cache_key(image)
        if (features := self.cache.get(name)) is None:
            features = self._encode(image)
            self.cache.put(name, features, keeps=keeps)
        return features

    def cache_key(self, image: Image, *more: str) -> str:
        return _digest(self._name_of(image), self._weights, *more)

    def patches(self, image: Image, *, keeps: bool = False) -> Tensor:
        """The tower's finest features, as `[rows, columns, width]` over the whole image. They are
        not cached, but the `features` of the same pass are."""
        output = self._tower_output(image)
        self.cache.put(self.cache_key(image), _features_in(output), keeps=keeps)
        patches = self.family.patches(output, self._shape(image).columns)
        if patches is None:
            raise InputError(
                f"Where the patches of {self.name} lie in an image is not known. Choose a model of "
                "the families SmolVLM, Qwen-VL or Gemma 3."
            )
        return patches.cpu()

    def seconds_for(self, image: Image) -> float:
        """Of a pass through the tower, which a new image needs."""
        started = time.perf_counter()
        self._encode(image)
        return time.perf_counter() - started

    def tower_inputs(self, image: Image) -> dict[str, Tensor]:
        inputs = self._process(image.pixels(), self.size).inputs
        return {
            name: value.to(self._device, self._dtype if value.is_floating_point() else None)
            for name, value in inputs.items()
        }

    def _encode(self, image: Image) -> Tensor:
        return _features_in(self._tower_output(image))

    def _tower_output(self, image: Image) -> Any:
        self.passes += 1
        with torch.inference_mode(False), torch.no_grad(), replaced(self._forwards()):
            encode = self.towers.get_image_features
            wanted = inspect.signature(encode).parameters
            inputs = {k: v for k, v in self.tower_inputs(image).items() if k in wanted}
            return encode(**inputs, return_dict=True)

    def _forwards(self) -> Forwards:
        if self._has_kernels and self._dtype == torch.float32:
            return tower_forwards(self.towers)
        return {}

    def _span(self, image: Image) -> Span:
        shape = self._shape(image)
        return Span(
            name=_digest(self.name, self._name_of(image)),
            tokens=shape.tokens,
            features=partial(self.features, image),
            is_two_way=self.family.is_two_way,
            columns=shape.columns,
            axes=self.family.axes,
        )

    def _name_of(self, image: Image) -> str:
        return f"{image.digest} {self.family.sizing(self.size)} {self._dtype}"

    @cached_property
    def _weights(self) -> str:
        """With all else but the image that its features depend on."""
        processor = self.family.image_processor
        settings = type(processor).__name__, processor.to_json_string(), self._device
        return _digest(fingerprint_of(self.towers), transformers.__version__, *settings)

    def knows_shape(self, image: Image) -> bool:
        return (image.size, self.size) in self._shapes

    def _shape(self, image: Image) -> _Shape:
        """It depends on an image's size alone."""
        if (shape := self._shapes.get((image.size, self.size))) is None:
            if len(self._shapes) >= MOST_SHAPES:
                self._shapes.clear()
            shape = self._shapes[image.size, self.size] = self._shape_of(image.size)
        return shape

    def _shape_of(self, pixels: tuple[int, int]) -> _Shape:
        processed = self._process(PIL.Image.new("RGB", pixels), self.size)
        if (tokens := processed.text.count(self.family.placeholder)) > MOST_TOKENS:
            raise PromptTooLong(f"An image takes {tokens:,} tokens. Lower --image-size.")
        return _Shape(processed.text, tokens, processed.columns)

    def _process(self, pixels: PIL.Image.Image, size: int) -> Processed:
        try:
            return self.family.process(pixels, size)
        except ValueError as error:  # Some refuse a very narrow one.
            what = f"An image of {pixels.width} by {pixels.height} pixels"
            raise PromptTooLong(f"{what} does not suit this model. {describe(error)}") from error


def _features_in(output: Any) -> Tensor:
    """Outside inference mode, since a backward pass may keep the result."""
    with torch.inference_mode(False):
        levels = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
        return torch.stack(list(map(_by_token, levels)), 1).cpu()


def _by_token(features: Tensor | Sequence[Tensor]) -> Tensor:
    return (features if isinstance(features, Tensor) else torch.cat([*features])).flatten(0, -2)


def _digest(*parts: str) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()
