"""Compares a runner with the stock pass of the whole model, on two images under the same text."""

import inspect
import io
import random

import PIL.Image
import torch
from torch import Tensor

from etude.core.images import Image
from etude.core.messages import Message, Text
from etude.core.sampling import TokenSequence
from etude.core.text import describe
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.templates.chat import Chat
from etude.engine.vision.encoder import ImageEncoder, NoImages
from etude.engine.vision.whole_model import weights_for

SIZES = ((96, 64), (64, 128))
TOLERANCE = {"float32": 0.01, "bfloat16": 0.15}
"""The error of a token's log-probability, as a share of the standard deviation of the logits."""


def require_stock_equality(runner: ModelRunner, chat: Chat, encoder: ImageEncoder) -> None:
    """Any adapter must be switched off."""
    chats = [(Message("user", (_noise(size), Text("What is this?"))),) for size in SIZES]
    reply = chat.encode_reply("It is noise.")
    sequences = [TokenSequence.of_reply(chat.encode(messages), reply) for messages in chats]
    try:
        logits = torch.cat([_stock_logits(runner, chat, encoder, each, reply) for each in chats])
        for (message,) in chats:
            encoder.features(message.images[0], keeps=True)
        found = torch.cat(runner.each(lambda some: runner(some, 1.0).logprobs, sequences))
    except (NoImages, torch.OutOfMemoryError):
        raise
    except Exception as failure:  # An unknown architecture can fail in any way.
        raise _refusal(encoder, f"a trial failed ({describe(failure)})") from failure
    expected = logits.log_softmax(-1).gather(1, torch.tensor(reply * len(chats))[:, None])[:, 0]
    errors = (found - expected).abs() / logits.std(-1)
    error = float(errors.max() if runner.plan.dtype == "float32" else errors.median())
    if not error <= TOLERANCE["bfloat16" if runner.plan.int8 else runner.plan.dtype]:
        raise _refusal(encoder, f"the results differ from the stock ones by {error:.1%}")


def _noise(size: tuple[int, int]) -> Image:
    coarse = PIL.Image.frombytes("RGB", (8, 8), random.Random(size[0]).randbytes(8 * 8 * 3))
    coarse.resize(size, PIL.Image.Resampling.NEAREST).save(file := io.BytesIO(), "BMP")
    return Image.of(file.getvalue())


@torch.no_grad()
def _stock_logits(
    runner: ModelRunner,
    chat: Chat,
    encoder: ImageEncoder,
    messages: tuple[Message, ...],
    reply: tuple[int, ...],
) -> Tensor:
    whole = encoder.towers
    ids = torch.tensor([chat.tokenize(chat.render(messages)) + reply], device=runner.model.device)
    inputs = {"input_ids": ids, "use_cache": False, **encoder.tower_inputs(messages[0].images[0])}
    accepted = inspect.signature(whole.forward).parameters
    for name in accepted.keys() & {"token_type_ids", "mm_token_type_ids"}:
        inputs[name] = (ids == whole.config.image_token_id).long()
    weights: dict[str, Tensor] = {**weights_for(whole, runner.model)}
    output = torch.func.functional_call(whole, weights, kwargs=inputs, tie_weights=False)
    logits: Tensor = output.logits[0, -len(reply) - 1 : -1].float().cpu()
    return logits


def _refusal(encoder: ImageEncoder, reason: str) -> NoImages:
    return NoImages(
        f"etude cannot show {encoder.name} an image as its own class does: {reason}. It can for "
        "SmolVLM, Qwen2-VL to Qwen3-VL, Qwen3.5, Gemma 3 and models like LLaVA."
    )
