"""Tiny random models with a character tokenizer, so that tests need no download."""

import copy
import string
from contextlib import contextmanager
from unittest import mock

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{{ '<think>' if think }}{% endif %}"
)
SPECIAL = ["<unk>", "<s>", "<end>", "<stop>"]
VOCABULARY = [*SPECIAL, *string.ascii_letters, *string.digits, *" \n.,:?_<>/"]
END, STOP = VOCABULARY.index("<end>"), VOCABULARY.index("<stop>")

COMMON = {
    "vocab_size": len(VOCABULARY),
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "initializer_range": 0.15,
    "bos_token_id": 1,
    "eos_token_id": END,
    "pad_token_id": None,
}
WINDOWED = {
    "head_dim": 8,
    "sliding_window": 5,
    "layer_types": ["sliding_attention", "full_attention"],
}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
FAST = {
    "llama": {"tie_word_embeddings": True, "attention_dropout": 0.5},
    "qwen2": {},
    "qwen3": {"head_dim": 16},
    "mistral": {"sliding_window": 6},
    "gemma2": {**WINDOWED, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": WINDOWED,
    "granitemoe": {**EXPERTS, "logits_scaling": 3.0, "attention_multiplier": 0.2},
    "mixtral": EXPERTS,
    "gpt_oss": {**WINDOWED, **EXPERTS, "rope_parameters": {"rope_type": "default"}},
    "cohere": {"logit_scale": 0.5},
    "gpt2": {},
}
PLAIN = {
    "falcon_h1": {
        "mamba_d_ssm": 32,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
    },
    "mamba": {"state_size": 4},
    "bloom": {},
}
_SHARED_KEYS = {
    **WINDOWED,
    "num_hidden_layers": 4,
    "layer_types": WINDOWED["layer_types"] * 2,
    "num_kv_shared_layers": 2,
    "hidden_size_per_layer_input": 8,
    "final_logit_softcapping": 30.0,
    "tie_word_embeddings": True,
    "pad_token_id": 0,
}
_THREE_AXES = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
_TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_TOWER |= {"num_attention_heads": 2, "image_size": 16, "patch_size": 4}
_QWEN_TOWER = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
_QWEN_TOWER |= {"out_hidden_size": 32, "num_position_embeddings": 4, "deepstack_visual_indexes": []}
_QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
_DELTA_NET = {
    "head_dim": 32,
    "layer_types": ["linear_attention", "full_attention"],
    "full_attention_interval": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {**_THREE_AXES, "partial_rotary_factor": 0.25},
    "mtp_num_hidden_layers": 1,
}
HYBRID = {
    "lfm2": {"layer_types": ["conv", "full_attention"], "conv_bias": True},
    "qwen3_5_text": _DELTA_NET,
    "granitemoehybrid": {
        **EXPERTS,
        "layer_types": ["mamba", "attention"],
        "shared_intermediate_size": 48,
        "mamba_n_heads": 4,
        "mamba_n_groups": 2,
        "mamba_d_state": 16,
        "mamba_chunk_size": 16,
    },
}
OTHER = {
    "lfm2_moe": {**HYBRID["lfm2"], **_QWEN_EXPERTS, "num_dense_layers": 1},
    "qwen3_5_moe_text": {**_DELTA_NET, **_QWEN_EXPERTS, "shared_expert_intermediate_size": 16},
    "phi3": {"original_max_position_embeddings": 512},
    "smollm3": {"no_rope_layer_interval": 2},
    "olmo2": {},
    "granite": {"logits_scaling": 3.0, "attention_multiplier": 0.2},
    "qwen3_moe": {"head_dim": 8, "norm_topk_prob": True, **_QWEN_EXPERTS},
}
"""Families that only the table of families tries."""
MULTIMODAL = {
    "gemma3": {"text_config": WINDOWED, "vision_config": _TOWER, "mm_tokens_per_image": 4},
    "gemma3n": {
        # As in the real one, the last ids have no embedding for each layer.
        "text_config": _SHARED_KEYS | {"laurel_rank": 4, "vocab_size_per_layer_input": 70},
        "vision_config": {"hidden_size": 16, "vocab_offset": 1000},
        "audio_config": {"hidden_size": 16, "conf_num_hidden_layers": 1, "vocab_offset": 2000},
    },
    "gemma4": {
        "text_config": _SHARED_KEYS | {"global_head_dim": 16, "vocab_size_per_layer_input": 512},
        "vision_config": _TOWER | {"num_key_value_heads": 2, "position_embedding_size": 4},
        "audio_config": {"hidden_size": 16, "num_hidden_layers": 1, "output_proj_dims": 16},
    },
    "mistral3": {
        "text_config": {
            "model_type": "ministral3",
            "head_dim": 8,
            "rope_parameters": {
                "rope_type": "yarn",
                "rope_theta": 1e4,
                "factor": 32.0,
                "original_max_position_embeddings": 16,  # Beyond it, queries are scaled.
                "llama_4_scaling_beta": 0.5,
                "beta_fast": 32.0,
                "beta_slow": 1.0,
                "mscale": 1.0,
                "mscale_all_dim": 1.0,
            },
        },
        "vision_config": _TOWER | {"model_type": "pixtral", "head_dim": 8},
    },
    "qwen2_5_vl": {"text_config": {"rope_parameters": _THREE_AXES}, "vision_config": _QWEN_TOWER},
    "qwen3_vl": {
        "text_config": {"head_dim": 8, "rope_parameters": _THREE_AXES},
        "vision_config": _QWEN_TOWER,
        "tie_word_embeddings": True,
    },
    "qwen3_vl_moe": {
        "text_config": {"head_dim": 8, "rope_parameters": _THREE_AXES, **_QWEN_EXPERTS},
        "vision_config": _QWEN_TOWER,
    },
    "qwen3_5": {"text_config": _DELTA_NET, "vision_config": _QWEN_TOWER},
    "gemma4_unified": {
        "text_config": WINDOWED
        | {"global_head_dim": 16, "attention_k_eq_v": True, "num_global_key_value_heads": 1}
        | {"pad_token_id": 0},
    },
    "llama4": {
        "text_config": {"head_dim": 8, "intermediate_size_mlp": 32, "num_local_experts": 2},
        "vision_config": _TOWER
        | {"vision_output_dim": 16, "projector_input_dim": 16, "projector_output_dim": 16},
    },
    "llava": {"text_config": {"model_type": "llama"}, "vision_config": _TOWER},
    "smolvlm": {"text_config": {"model_type": "llama"}, "vision_config": _TOWER},
}


def tokenizer(template=TEMPLATE):
    core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(VOCABULARY)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    core.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<end>", chat_template=template
    )


@contextmanager
def without_timm():
    """Gemma 3n's own class is built with one linear layer in place of its vision tower."""
    build = transformers.AutoModel.from_config

    def from_config(config, **options):
        is_timm = config.model_type == "gemma3n_vision"
        return torch.nn.Sequential(torch.nn.Linear(4, 4)) if is_timm else build(config, **options)

    with mock.patch.object(transformers.AutoModel, "from_config", from_config):
        yield


def model(family="llama", **changes):
    """A multimodal one has its towers, and `changes` are to its text model."""
    torch.manual_seed(0)
    if family in MULTIMODAL:
        options = copy.deepcopy(MULTIMODAL[family])
        options["text_config"] = COMMON | options["text_config"] | changes
        config = transformers.AutoConfig.for_model(family, **options)
        with without_timm():
            own = transformers.AutoModelForImageTextToText
            return own.from_config(config, attn_implementation="eager").eval()
    options = COMMON | (FAST | HYBRID | PLAIN | OTHER)[family] | changes
    config = transformers.AutoConfig.for_model(family, **options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def save(folder, family="llama", template=TEMPLATE, generation=None, **changes):
    language_model = model(family, **changes)
    language_model.generation_config.update(**generation or {})
    language_model.save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)
