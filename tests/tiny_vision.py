"""Tiny random models that read images, and images for them."""

import copy
import io

import numpy as np
import PIL.Image
import tiny
import torch
import transformers

MARKS = ["<image>", "<boi>", "<eoi>", "<fake_token_around_image>", "<global-img>", "<video>"]
MARKS += [f"<row_{row}_col_{column}>" for row in (1, 2) for column in (1, 2)]
MARKS += ["<end_of_utterance>"]
IMAGE, BOI, EOI, _, _, VIDEO = range(len(tiny.VOCABULARY), len(tiny.VOCABULARY) + 6)
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role[0] }}:{% for part in m.content %}"
    "{{ part.text if part.type == 'text' else 'MARK' }}{% endfor %}<end>{% endfor %}"
    "{% if add_generation_prompt %}<s>a:{% endif %}"
)
TOWER = tiny.MULTIMODAL["llava"]["vision_config"] | {"initializer_range": 0.3}
QWEN_TOWER = tiny.MULTIMODAL["qwen3_vl"]["vision_config"] | {"patch_size": 4}
QWEN = {"vision_start_token_id": BOI, "vision_end_token_id": EOI, "video_token_id": VIDEO}
CONFIGS = {
    "idefics3": {"text_config": {"model_type": "llama"}, "vision_config": TOWER},
    "qwen2_5_vl": tiny.MULTIMODAL["qwen2_5_vl"]
    | QWEN
    | {"vision_config": QWEN_TOWER | {"window_size": 16, "fullatt_block_indexes": [0]}},
    "qwen3_vl": tiny.MULTIMODAL["qwen3_vl"]
    | QWEN
    | {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0], "initializer_range": 0.3}},
    "qwen3_5": tiny.MULTIMODAL["qwen3_5"]
    | QWEN
    | {"vision_config": QWEN_TOWER | {"initializer_range": 0.3}},
    "gemma3": tiny.MULTIMODAL["gemma3"]
    | {"vision_config": TOWER, "boi_token_id": BOI, "eoi_token_id": EOI},
    "llava": {"text_config": {"model_type": "llama"}, "vision_config": TOWER},
}


def _tokenizer(family):
    mark = {"gemma3": "<boi>"}.get(family, "<boi><image><eoi>" if "qwen" in family else "<image>")
    tokenizer = tiny.tokenizer(TEMPLATE.replace("MARK", mark))
    tokenizer.add_tokens(MARKS, special_tokens=True)
    return tokenizer


def _processor(family, tokenizer):
    """The image processor alone, where the whole one needs torchvision or special attributes."""
    if family == "idefics3":
        sizes = {"size": {"longest_edge": 64}, "max_image_size": {"longest_edge": 16}}
        return transformers.Idefics3Processor(
            transformers.Idefics3ImageProcessorPil(**sizes),
            tokenizer,
            image_seq_len=4,
            chat_template=tokenizer.chat_template,
        )
    if family == "gemma3":
        return transformers.Gemma3ImageProcessorPil(size={"height": 16, "width": 16})
    if family == "llava":
        sizes = {"size": {"shortest_edge": 16}, "crop_size": {"height": 16, "width": 16}}
        return transformers.LlavaProcessor(
            transformers.CLIPImageProcessorPil(**sizes),
            tokenizer,
            patch_size=4,
            num_additional_image_tokens=1,
            vision_feature_select_strategy="default",
            chat_template=tokenizer.chat_template,
        )
    size = {"shortest_edge": 64, "longest_edge": 4096}
    return transformers.Qwen2VLImageProcessorPil(patch_size=4, size=size)


def save(folder, family="idefics3", **changes):
    torch.manual_seed(0)
    tokenizer, options = _tokenizer(family), copy.deepcopy(CONFIGS[family])
    size = {"vocab_size": len(tokenizer), "pad_token_id": 0}
    options["text_config"] = tiny.COMMON | options["text_config"] | size | changes
    config = transformers.AutoConfig.for_model(family, image_token_id=IMAGE, **options)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    if family == "gemma3":  # It starts at 0.
        model.model.multi_modal_projector.mm_input_projection_weight.data.normal_(0, 0.3)
    model.lm_head.weight.data[IMAGE] = 0  # The stock pass raises for a reply that holds it.
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    _processor(family, tokenizer).save_pretrained(folder)
    return str(folder)


def save_segmenter(folder):
    torch.manual_seed(0)
    tower = {"hidden_size": 16, "output_channels": 16, "num_hidden_layers": 2, "mlp_dim": 16}
    tower |= {"num_attention_heads": 2, "window_size": 2, "global_attn_indexes": [1]}
    size = {"image_size": 64, "patch_size": 8}
    config = transformers.SamConfig(
        vision_config=tower | size | {"num_pos_feats": 8, "initializer_range": 0.3},
        prompt_encoder_config=size | {"hidden_size": 16},
        mask_decoder_config={"hidden_size": 16, "mlp_dim": 16, "num_attention_heads": 2},
        initializer_range=0.3,
    )
    transformers.SamModel(config).save_pretrained(folder)
    transformers.SamImageProcessorPil().save_pretrained(folder)
    return str(folder)


def picture(seed, size=(24, 16), colour=None):
    """Noise, or with a `colour` a little noise on that."""
    noise = np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3))
    values = noise if colour is None else 0.3 * noise + 0.7 * np.array(colour)
    return PIL.Image.fromarray(values.astype(np.uint8))


def as_bytes(pixels, kind="PNG", **options):
    pixels.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()
