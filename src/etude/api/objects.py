"""Settings that Python may give as objects of transformers or peft."""

import math
from collections.abc import Mapping
from typing import Any

from etude.core.errors import InputError
from etude.core.progress import Progress
from etude.core.user_code import is_loaded_model

_PLAIN_LORA = {
    "r", "lora_alpha", "target_modules", "use_rslora", "lora_dropout", "task_type", "peft_type",
    "inference_mode", "base_model_name_or_path", "revision", "auto_mapping", "fan_in_fan_out",
}  # fmt: skip
"""The fields of a `LoraConfig` that etude follows, or that change nothing."""


def as_plain_settings(settings: Mapping[str, Any], progress: Progress) -> dict[str, Any]:
    """A run must be able to store them, and to load its model again."""
    plain = dict(settings)
    given = plain.get("model")
    model, tokenizer = given if isinstance(given, tuple) and len(given) == 2 else (given, None)
    if is_loaded_model(model):
        from etude.engine.weights.snapshot import name_of

        plain["model"] = name_of(model, tokenizer, progress)
    if hasattr(plain.get("lora"), "peft_type"):
        plain = _lora_settings(plain.pop("lora"), progress) | plain
    return plain


def _lora_settings(config: Any, progress: Progress) -> dict[str, Any]:
    if config.peft_type != "LORA":
        raise InputError(f"lora takes a rank or a LoraConfig, not a {type(config).__name__}.")
    usual = type(config)().to_dict()
    for name, value in config.to_dict().items():
        if name not in _PLAIN_LORA and value != usual[name]:
            raise InputError(f"etude cannot train with {name}={value!r} in a LoraConfig.")
    targets = config.target_modules
    if isinstance(targets, str) and targets != "all-linear":
        raise InputError("Give the LoraConfig's target_modules as a list of names, not a pattern.")
    if targets is None:
        progress.note("The LoraConfig names no target_modules, so all linear layers are adapted.")
    if config.lora_dropout:
        progress.note("The LoraConfig's lora_dropout is not used, since dropout is always off.")
    return {
        "lora": config.r,
        "lora_alpha": config.lora_alpha * (math.sqrt(config.r) if config.use_rslora else 1),
        "lora_targets": [] if targets in (None, "all-linear") else sorted(targets),
    }
