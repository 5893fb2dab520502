"""Reads models from the hub or a folder, and adds LoRA adapters."""

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils.hub import cached_file

from etude.core.adapters import CONFIG, stack_of
from etude.core.errors import InputError
from etude.core.extras import quietly, require
from etude.core.text import describe
from etude.engine.streaming.experts import open_pools, streamed_layers, without_experts
from etude.engine.templates.chat import Chat
from etude.engine.weights.adapter_files import apply_adapter, require_readable
from etude.engine.weights.text_side import (
    TEXT_PATHS,
    accept_every_id,
    has_transposed_experts,
    text_config_of,
    to_text,
)

ONE_THREAD = "HF_DEACTIVATE_ASYNC_LOAD"


@dataclass(frozen=True)
class Lora:
    rank: int
    alpha: float
    targets: tuple[str, ...]
    """Names of modules. Empty means every linear layer but the head or, beside streamed experts,
    those of attention."""
    seed: int


@contextmanager
def reading_model(name: str) -> Iterator[None]:
    path = Path(name)
    if path.exists() and not any((path / file).is_file() for file in ("config.json", CONFIG)):
        raise InputError(f"{name} is not a model folder: it has no config.json.")
    if not path.exists() and (path.is_absolute() or name.startswith(".")):
        raise InputError(f"The model folder {name} does not exist.")
    require_readable(path)
    try:
        yield
    except (InputError, MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:  # The hub client, safetensors and tokenizers each have their own.
        where = "" if path.exists() else ", which is no local folder, from Hugging Face"
        raise InputError(f"Cannot load the model {name}{where}. {describe(error)}") from error


@contextmanager
def loading_onto(device: str) -> Iterator[None]:
    """transformers copies weights to the device on several threads, which crashes or hangs MPS."""
    if not device.startswith("mps"):
        yield
        return
    earlier, os.environ[ONE_THREAD] = os.environ.get(ONE_THREAD), "1"
    try:
        yield
    finally:
        if earlier is None:
            del os.environ[ONE_THREAD]
        else:
            os.environ[ONE_THREAD] = earlier


def file_of(name: str, file: str) -> Path | None:
    """In a model's folder or on the hub, if it is there and within reach."""
    with suppress(OSError, ValueError):
        if found := cached_file(name, file):
            return Path(found)
    return None


def load_tokenizer(name: str) -> Any:
    """An adapter that brings none has that of the model under it."""
    base, *adapters = stack_of(name)
    with_own = [each for each in adapters if Path(each, "tokenizer_config.json").is_file()]
    name = with_own[-1] if with_own else base
    with reading_model(name):
        # With mistral-common installed, Mistral's would otherwise have no chat template.
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            name, trust_remote_code=False, mistral_format=False
        )
        # Some multimodal checkpoints have it only in their processor's file.
        if not tokenizer.chat_template and (path := file_of(name, "chat_template.json")):
            tokenizer.chat_template = json.loads(path.read_bytes())["chat_template"]
    if not tokenizer.encode("Hello", add_special_tokens=False):
        raise InputError(f"The model {name} has no tokenizer files.")
    return tokenizer


def load_chat(folder: str, template_arguments: Mapping[str, Any]) -> Chat:
    """Of a model that etude saved, without its weights."""
    with quietly(), reading_model(folder):
        generation = transformers.GenerationConfig.from_pretrained(folder)
        return Chat(load_tokenizer(folder), generation, template_arguments)


def load_context(name: str) -> int | None:
    """The most tokens that the model takes, if its config says."""
    name = stack_of(name)[0]
    with quietly(), reading_model(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def _configs_of(name: str) -> tuple[Any, Any]:
    """The checkpoint's, and that of the causal language model which it is or holds."""
    whole = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    config = text_config_of(whole) or whole
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(
            f"{name} is a {whole.model_type} model, for which transformers "
            f"{transformers.__version__} has no causal language model that runs on text alone."
        )
    return whole, config


def _is_fp8(config: Any) -> bool:
    return (getattr(config, "quantization_config", None) or {}).get("quant_method") == "fp8"


def load_shapes(name: str, *, streams: bool = False) -> Any:
    """The model without its weights, which takes no memory."""
    name = stack_of(name)[0]
    with reading_model(name):
        config = _configs_of(name)[1]
        if _is_fp8(config):  # It is dequantised as it is loaded.
            del config.quantization_config
        with torch.device("meta"), without_experts() if streams else nullcontext():
            return transformers.AutoModelForCausalLM.from_config(config, trust_remote_code=False)


def load_model(name: str, device: str, dtype: str, four_bit: bool = False) -> Any:
    """The model in evaluation mode, which it never leaves: dropout would part the learner's
    probabilities from the sampler's. An adapter is merged into its base."""
    base, *adapters = stack_of(name)
    if adapters and four_bit:
        raise InputError("--four-bit would round an adapter away. Use an export --to merged.")
    model = _load_whole(
        base, device, "float32" if adapters and dtype == "auto" else dtype, four_bit
    )
    for adapter in adapters:
        with reading_model(adapter):
            apply_adapter(model, Path(adapter), base)
        model.name_or_path = model.config.name_or_path = adapter  # A further adapter's base.
    return model.eval()


def load_streamed(name: str, dtype: str, *, budget: int, bits: int) -> Any:
    """On the CPU, with pools of `budget` bytes in place of its experts."""
    base = stack_of(name)[0]
    with reading_model(base):
        if has_transposed_experts(_configs_of(base)[0]):
            raise InputError(f"--expert-memory cannot read the transposed experts of {base}.")
    with without_experts():
        model = load_model(name, "cpu", dtype)
    if not streamed_layers(model):
        raise InputError(f"--expert-memory is for a mixture of experts, and {name} is none.")
    open_pools(model, base, budget=budget, bits=bits)
    return model


def load_with_towers(name: str, dtype: str, four_bit: bool) -> Any | None:
    """A multimodal checkpoint whose own class is a causal language model, as Gemma 3's is. Stored
    runs may have the fingerprint of all of it. None for any other."""
    if len(stack_of(name)) > 1:
        return None
    with reading_model(name):
        whole, config = _configs_of(name)
    if config is whole or type(whole) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        return None
    with suppress(ImportError, AttributeError):  # Then no run was ever made with it.
        options = _options("cpu", dtype, four_bit)
        return transformers.AutoModelForCausalLM.from_pretrained(
            name, trust_remote_code=False, **options
        )
    return None


def _options(device: str, dtype: str, four_bit: bool) -> dict[str, Any]:
    options: dict[str, Any] = {"dtype": dtype, "device_map": device}
    if four_bit:
        require("bitsandbytes", "four-bit")
        options["quantization_config"] = transformers.BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    return options


def _load_whole(name: str, device: str, dtype: str, four_bit: bool) -> Any:
    options = _options(device, dtype, four_bit)
    with reading_model(name), loading_onto(device):
        model, report = _read_text_model(name, options | {"output_loading_info": True})
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"{name} is not a whole causal language model: it lacks {missing[0]}.")
    for module in model.modules():
        # Or bitsandbytes would repack the weights for a kernel that has no backward pass.
        if hasattr(module, "support_avx512bf16_for_cpu"):
            module.support_avx512bf16_for_cpu = False
    return model


def _read_text_model(name: str, options: dict[str, Any]) -> tuple[Any, Any]:
    whole, config = _configs_of(name)
    if is_fp8 := _is_fp8(config):
        if "quantization_config" in options:
            raise InputError(f"--four-bit needs unquantised weights, and those of {name} are FP8.")
        for each in (whole, config):  # FP8 layers can be neither trained nor merged into.
            each.quantization_config["dequantize"] = True
    if has_transposed_experts(whole):
        model, report = _read_through_own_class(name, whole, config, options)
    else:
        paths = None if config is whole else TEXT_PATHS
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, config=config, key_mapping=paths, trust_remote_code=False, **options
        )
        model, report = loaded
    if config is not whole:
        ends = model.get_output_embeddings(), model.get_input_embeddings()
        model.config.tie_word_embeddings = ends[0].weight is ends[1].weight
    if is_fp8:
        model._weight_conversions = None  # Or transformers 5.17 rounds them again as it saves.
    accept_every_id(model)
    return model, report


def _read_through_own_class(name: str, whole: Any, config: Any, options: dict[str, Any]) -> Any:
    loaded: Any = transformers.AutoModelForImageTextToText.from_pretrained(
        name, config=whole, dtype=options["dtype"], output_loading_info=True
    )
    own, missing = loaded[0], loaded[1]["missing_keys"]
    weights = {to_text(k): w for k, w in own.state_dict().items() if k not in missing}
    vars(config).pop("quantization_config", None)
    text_class: Any = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    model, report = text_class.from_pretrained(None, config=config, state_dict=weights, **options)
    model.name_or_path = model.config.name_or_path = name
    model.generation_config = own.generation_config
    return model, report


def fingerprint_of(model: Any) -> str:
    """A hash of a sample of every weight, to notice a model that changed under a stopped run."""
    digest = hashlib.blake2b(digest_size=8)
    for weight in model.parameters():
        sample = weight.detach().flatten()[:: max(1, weight.numel() // 64)]
        digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()


def add_lora(model: Any, lora: Lora) -> Any:
    """Puts adapters into `model`, in place, and returns peft's wrapper around it."""
    import peft  # It takes seconds to import, and full fine-tuning does not need it.

    names = [f".{name}" for name, _ in model.named_modules()]
    if unknown := [t for t in lora.targets if not any(n.endswith(f".{t}") for n in names)]:
        linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
        known = {n.rpartition(".")[2] for n, m in model.named_modules() if isinstance(m, linear)}
        raise InputError(
            f"--lora-targets: the model has no module {unknown[0]}. "
            f"Its linear layers are {', '.join(sorted(known))}."
        )
    if streamed_layers(model) and not lora.targets:
        of_attention = (name for name in names if re.search(r"\.self_attn\.\w+_proj$", name))
        lora = replace(lora, targets=tuple(sorted({n.rpartition(".")[2] for n in of_attention})))
    config = peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha,  # type: ignore[arg-type]
        target_modules=list(lora.targets) or "all-linear",
        exclude_modules=None if lora.targets else _not_adaptable(model) or None,
        fan_in_fan_out=any(type(module).__name__ == "Conv1D" for module in model.modules()),
        task_type="CAUSAL_LM",
    )
    try:
        with torch.random.fork_rng(devices=[]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*tie_word_embeddings")  # Saving unties them.
            torch.default_generator.manual_seed(lora.seed)
            return peft.get_peft_model(model, config).eval()
    except ValueError as error:
        raise InputError(f"Cannot add LoRA adapters. {describe(error)}") from error


def _not_adaptable(model: Any) -> list[str]:
    """A Mamba layer reads some weights itself, and Llama 4's router is a linear layer that gives
    more than its product."""
    is_mamba = any(name.endswith(".A_log") for name, _ in model.named_parameters())
    routers = [
        name
        for name, module in model.named_modules()
        if isinstance(module, torch.nn.Linear) and type(module).__name__.endswith("Router")
    ]
    return ["out_proj", "conv1d", *routers] if is_mamba else routers
