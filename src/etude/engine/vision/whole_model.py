"""A multimodal checkpoint in its own class, around the language model that etude runs."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from etude.engine.vision.families import Family
from etude.engine.weights.loading import file_of, reading_model
from etude.engine.weights.text_side import to_text

PROCESSOR, IMAGE_PROCESSOR = "processor_config.json", "preprocessor_config.json"
VIDEO_PROCESSOR = "video_preprocessor_config.json"


def text_paths(whole: Any) -> dict[str, str]:
    """From the path of each weight of the language model in `whole` to its path by itself."""
    paths = (path for path, _ in whole.named_parameters(remove_duplicate=False))
    return {p: to_text(p) for p in paths if to_text(p) != p or p.startswith("lm_head.")}


def weights_for(whole: Any, model: Any) -> dict[str, torch.nn.Parameter]:
    """Those of the language model `model`, without any adapter, by their paths in `whole`."""
    named = model.named_parameters(remove_duplicate=False)
    own = {path.replace(".base_layer.", "."): weight for path, weight in named}
    return {path: own[alone] for path, alone in text_paths(whole).items()}


def load_towers(name: str, device: str, dtype: torch.dtype) -> Any:
    """The language model's weights are empty. In their stored dtype they are only ever mapped."""
    with reading_model(name):
        whole = transformers.AutoModelForImageTextToText.from_pretrained(
            name, dtype="auto", trust_remote_code=False
        )
    of_text = text_paths(whole)
    for path, weight in whole.named_parameters():
        weight.data = (weight.data.new_empty(0) if path in of_text else weight.data).to(dtype)
    return whole.to(device).requires_grad_(False).eval()


def around(model: Any, name: str) -> Any:
    """The checkpoint `name` in float32, with the weights of `model` as its language model's."""
    whole = load_towers(name, "cpu", torch.float32)
    for path, weight in weights_for(whole, model).items():
        module, _, attribute = path.rpartition(".")
        setattr(whole.get_submodule(module), attribute, weight)
    is_tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    for config in (whole.config, whole.config.text_config):
        config.tie_word_embeddings = is_tied
    for part in whole.config.sub_configs:
        if (config := getattr(whole.config, part)) is not None:
            config.dtype = torch.float32
    return whole


def write_processor(name: str, family: Family, size: int, folder: Path) -> None:
    """With the settings under which images were shown."""
    settings = json.loads(family.image_processor.to_json_string()) | family.sizing(size)
    settings = {key: value for key, value in settings.items() if not key.endswith("_pixels")}
    (folder / IMAGE_PROCESSOR).write_text(json.dumps(settings, indent=2), encoding="utf-8")
    if path := file_of(name, PROCESSOR):
        processor = json.loads(path.read_bytes())
        if "image_processor" in processor:
            processor["image_processor"] = settings
        (folder / PROCESSOR).write_text(json.dumps(processor, indent=2), encoding="utf-8")
    if path := file_of(name, VIDEO_PROCESSOR):
        shutil.copyfile(path, folder / VIDEO_PROCESSOR)
