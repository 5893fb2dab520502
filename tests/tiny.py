"""Tiny random models with a character tokenizer, so that tests need no download."""

import string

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
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "falcon_h1": {
        "mamba_d_ssm": 32,
        "mamba_n_heads": 4,
        "mamba_d_state": 8,
        "mamba_chunk_size": 16,
    },
    "mamba": {"state_size": 4},
    "bloom": {},
}


def tokenizer(template=TEMPLATE):
    core = Tokenizer(models.WordLevel({t: i for i, t in enumerate(VOCABULARY)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"[\s\S]"), "isolated")
    core.decoder = decoders.Fuse()
    core.add_special_tokens(SPECIAL)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, eos_token="<end>", pad_token="<end>", chat_template=template
    )


def model(family="llama", **changes):
    options = COMMON | (FAST | PLAIN)[family] | changes
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **options)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()


def save(folder, family="llama", template=TEMPLATE, generation=None, **changes):
    language_model = model(family, **changes)
    language_model.generation_config.update(**generation or {})
    language_model.save_pretrained(folder)
    tokenizer(template).save_pretrained(folder)
    return str(folder)
