"""How each family of models turns an image into placeholders and pixel values.

Those that are named here need no processor class, since several of those import torchvision.
"""

import math
from dataclasses import dataclass
from typing import Any

import PIL.Image
import transformers
from torch import Tensor

TEXT_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


@dataclass(frozen=True)
class Processed:
    """
    Attributes:
        text: What takes the place of the template's mark.
        inputs: For the vision tower.
        columns: Of its grid of tokens, if positions have three axes.
    """

    text: str
    inputs: dict[str, Any]
    columns: int = 0


class Family:
    """Any model whose language model reads an image's features as it reads text.

    Attributes:
        mark: What the chat template writes for an image.
        placeholder: The token whose embeddings the features replace.
    """

    is_two_way = False

    def __init__(self, name: str, config: Any, tokenizer: Any) -> None:
        self.config, self.tokenizer = config, tokenizer
        self.mark = self.placeholder = tokenizer.convert_ids_to_tokens(config.image_token_id)
        self.image_processor = self._load(name)

    def _load(self, name: str) -> Any:
        self._processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=False)
        return self._processor.image_processor

    @property
    def axes(self) -> tuple[int, ...]:
        return ()

    def sizing(self, size: int) -> dict[str, Any]:
        """The image processor's settings for `--image-size`."""
        return {}

    def process(self, pixels: PIL.Image.Image, size: int) -> Processed:
        found = self._processor(
            text=[self.mark], images=[pixels], add_special_tokens=False, return_tensors="pt"
        )
        text = "".join(self.tokenizer.convert_ids_to_tokens(found["input_ids"][0].tolist()))
        return Processed(text, {k: v for k, v in found.items() if k not in TEXT_INPUTS})

    def patches(self, output: Any, columns: int) -> Tensor | None:
        """From the tower's output, a grid that covers the whole image, if that is known."""
        return None


class _WithoutProcessor(Family):
    def _load(self, name: str) -> Any:
        from transformers.models.auto.image_processing_auto import AutoImageProcessor

        return AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

    def _inputs(self, pixels: PIL.Image.Image, size: int, **more: Any) -> dict[str, Any]:
        return dict(
            self.image_processor([pixels], return_tensors="pt", **self.sizing(size), **more)
        )

    def patches(self, output: Any, columns: int) -> Tensor:
        """Those of the last tile, which is the whole image as a square."""
        tile: Tensor = output.last_hidden_state[-1]
        return tile.reshape(math.isqrt(len(tile)), -1, tile.shape[-1])


class SmolVlm(_WithoutProcessor):
    """The whole image as one tile, after the tiles of a larger copy."""

    AROUND, WHOLE = "<fake_token_around_image>", "<global-img>"

    def sizing(self, size: int) -> dict[str, Any]:
        tile = self.image_processor.max_image_size["longest_edge"]
        return {"size": {"longest_edge": max(size, tile)}, "do_image_splitting": size > tile}

    def process(self, pixels: PIL.Image.Image, size: int) -> Processed:
        inputs = self._inputs(pixels, size, return_row_col_info=True)
        rows, columns = int(inputs.pop("rows")[0][0]), int(inputs.pop("cols")[0][0])
        tower = self.config.vision_config
        side = tower.image_size // tower.patch_size // self.config.scale_factor
        tile = self.placeholder * side**2
        text = ""
        for row in range(1, rows + 1):
            text += "".join(f"{self.AROUND}<row_{row}_col_{c + 1}>{tile}" for c in range(columns))
            text += "\n\n" if row == rows else "\n"
        return Processed(f"{text}{self.AROUND}{self.WHOLE}{tile}{self.AROUND}", inputs)


class QwenVl(_WithoutProcessor):
    @property
    def axes(self) -> tuple[int, ...]:
        counts: list[int] = self.config.text_config.rope_parameters["mrope_section"]
        if self.config.model_type.startswith("qwen2"):
            return tuple(axis for axis, count in enumerate(counts) for _ in range(count))
        # In later ones the axes take turns, and time has what is left.
        return tuple(i % 3 if i // 3 < counts[i % 3] else 0 for i in range(sum(counts)))

    def sizing(self, size: int) -> dict[str, Any]:
        least = min(size**2, self.image_processor.size["shortest_edge"])
        return {"size": {"shortest_edge": least, "longest_edge": size**2}}

    def process(self, pixels: PIL.Image.Image, size: int) -> Processed:
        inputs = self._inputs(pixels, size)
        grid = inputs["image_grid_thw"][0, 1:] // self.image_processor.merge_size
        rows, columns = grid.tolist()
        return Processed(self.placeholder * (rows * columns), inputs, columns)

    def patches(self, output: Any, columns: int) -> Tensor:
        """The merged ones, since the others are not in the order of rows."""
        tokens: Tensor = output.pooler_output[0]
        return tokens.reshape(-1, columns, tokens.shape[-1])


class Gemma3(_WithoutProcessor):
    is_two_way = True

    def __init__(self, name: str, config: Any, tokenizer: Any) -> None:
        super().__init__(name, config, tokenizer)
        ends = [config.boi_token_id, config.eoi_token_id]
        self.mark, self._end = tokenizer.convert_ids_to_tokens(ends)

    def sizing(self, size: int) -> dict[str, Any]:
        return {"do_pan_and_scan": False}

    def process(self, pixels: PIL.Image.Image, size: int) -> Processed:
        tokens = self.placeholder * self.config.mm_tokens_per_image
        inputs = {"pixel_values": self._inputs(pixels, size)["pixel_values"]}
        return Processed(f"\n\n{self.mark}{tokens}{self._end}\n\n", inputs)


FAMILIES: dict[str, type[Family]] = {
    **dict.fromkeys(("idefics3", "smolvlm"), SmolVlm),
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl", "qwen3_vl_moe"), QwenVl),
    **dict.fromkeys(("qwen3_5", "qwen3_5_moe"), QwenVl),
    "gemma3": Gemma3,
}
