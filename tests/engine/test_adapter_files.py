import peft
import pytest
import tiny
import torch
import transformers
from helpers import load
from safetensors.torch import load_file

from etude.engine.weights.adapter_files import WEIGHTS, write_adapter
from etude.engine.weights.loading import Lora

LORA = Lora(2, 4, (), seed=0)
IDS = torch.tensor([[5, 6, 7, 8]])


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Qwen3.5 with its vision tower, of which etude loads only the text model."""
    text = {"head_dim": 8, "layer_types": ["full_attention"] * 2}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = transformers.AutoConfig.for_model(
        "qwen3_5", text_config=tiny.COMMON | text, vision_config=vision | {"out_hidden_size": 32}
    )
    folder = tmp_path_factory.mktemp("multimodal")
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@torch.no_grad()
def trained(checkpoint):
    local = load(checkpoint, lora=LORA)
    for weight in local.trainable().values():
        weight.normal_(std=0.3)
    return local


@torch.no_grad()
def test_the_adapter_loads_onto_the_checkpoints_own_class(checkpoint, tmp_path):
    local = trained(checkpoint)
    local.save(tmp_path / "model", local.master_weights())
    folder = tmp_path / "model" / "adapter"
    merged = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    own = transformers.AutoModelForImageTextToText.from_pretrained(checkpoint)
    assert not own(IDS).logits.allclose(merged(IDS).logits, atol=0.1)
    adapted = peft.PeftModel.from_pretrained(own, folder)
    assert adapted(IDS).logits.allclose(merged(IDS).logits, atol=1e-4)
    # The only prefix that vLLM maps.
    prefix = "base_model.model.model.language_model."
    assert all(key.startswith(prefix) for key in load_file(folder / WEIGHTS))

    # As the model card says to use it.
    chat = [{"role": "user", "content": "Hi"}]
    replies = [
        transformers.pipeline("text-generation", str(path), tokenizer=checkpoint)(
            chat, do_sample=False, max_new_tokens=6
        )
        for path in (folder, tmp_path / "model")
    ]
    assert replies[0] == replies[1]


def test_adapters_with_either_kind_of_path_are_read(checkpoint, tmp_path):
    local = trained(checkpoint)
    local.save_adapter(tmp_path / "own")
    write_adapter(local._adapted, tmp_path / "text-only", nesting=None)
    for name in ("own", "text-only"):
        again = load(checkpoint, lora=LORA)
        again.load_adapter(tmp_path / name)
        assert all(w.equal(local.trainable()[n]) for n, w in again.trainable().items())
