"""A local model that can be sampled from, scored, changed and saved."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

from etude.core.sampling import TokenSequence
from etude.engine.chat import Chat
from etude.engine.hardware import Plan, choose_device, choose_dtype, make_plan
from etude.engine.linear import speed_up_decoding
from etude.engine.loading import Lora, add_lora, load_model, load_tokenizer, quietly
from etude.engine.network import Network
from etude.engine.selfcheck import choose_network


class LocalModel:
    """Holds the compute copy of the weights, which the sampler and the learner both run."""

    def __init__(
        self,
        name: str,
        *,
        device: str = "auto",
        dtype: str = "auto",
        batch_tokens: int | None = None,
        plan: Plan | None = None,
        lora: Lora | None = None,
        template_arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """A recorded `plan` replaces `device`, `dtype` and `batch_tokens`."""
        device = choose_device(plan.device if plan else device)
        dtype = choose_dtype(plan.dtype if plan else dtype, device)
        self.name = name
        self.lora = lora
        self.version = 0
        with quietly():
            model = load_model(name, device, dtype)
            self.chat = Chat(
                load_tokenizer(name), model.generation_config, template_arguments or {}
            )
            self.fingerprint = _fingerprint(model)
            self.network, self.plain_reason = choose_network(model)
            self._adapted = add_lora(model, lora) if lora else None
        speed_up_decoding(model)
        self.plan = plan or make_plan(model.config, device, dtype, batch_tokens)
        config = model.config.get_text_config()
        self.width: int = config.hidden_size
        self.size: int = model.num_parameters()
        self.context: int | None = getattr(config, "max_position_embeddings", None)
        self._start: Network | None = None

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {n: p for n, p in self.network.model.named_parameters() if p.requires_grad}

    def master_weights(self) -> dict[str, Tensor]:
        """The trainable weights in float32. Where they are computed in it, the same tensors."""
        weights = self.trainable()
        if all(weight.dtype == torch.float32 for weight in weights.values()):
            return dict(weights)
        # Read again rather than cast, so that a float32 model keeps the bits that bfloat16 drops.
        with quietly():
            exact = dict(load_model(self.name, self.plan.device, "float32").named_parameters())
        return {n: w if w.dtype == torch.float32 else exact[n] for n, w in weights.items()}

    @torch.no_grad()
    def start_logprobs(self, sequences: Sequence[TokenSequence], temperature: float) -> Tensor:
        """Log-probabilities under the weights that training started from."""
        if self._adapted is not None:
            with self._adapted.disable_adapter():
                return self.network.forward(sequences, temperature)
        if self._start is None:
            with quietly():
                model = load_model(self.name, self.plan.device, self.plan.dtype)
                self._start = choose_network(model.requires_grad_(False))[0]
        return self._start.forward(sequences, temperature)

    @torch.no_grad()
    def save(self, folder: Path, weights: Mapping[str, Tensor]) -> None:
        """Writes a float32 model with these trainable `weights`, for plain transformers.

        An adapter is merged into it, and also written alone to `folder / "adapter"`.
        """
        with quietly():
            model = self.network.model
            if self.lora or self.plan.dtype != "float32":
                model = load_model(self.name, "cpu", "float32")
            adapted = add_lora(model, self.lora) if self.lora else None
            parameters = dict(model.named_parameters())
            for name, weight in weights.items():
                parameters[name].copy_(weight)
            if adapted is not None:
                adapted.save_pretrained(folder / "adapter", save_embedding_layers=False)
                _untie_adapted_head(model)
                model = adapted.merge_and_unload()
            # The base's top-k, penalties and the like were not in force when this was measured.
            pad = self.chat.tokenizer.pad_token_id
            model.generation_config = transformers.GenerationConfig(
                bos_token_id=self.chat.tokenizer.bos_token_id,
                eos_token_id=sorted(self.chat.stop_ids),
                pad_token_id=self.chat.end_id if pad is None else pad,
            )
            model.save_pretrained(folder)
            self.chat.tokenizer.save_pretrained(folder)


def _untie_adapted_head(model: Any) -> None:
    """Merging an adapter into a tied head or embedding would change the other one too."""
    head, embedding = model.get_output_embeddings(), model.get_input_embeddings()
    if head.weight is embedding.weight and any(hasattr(m, "base_layer") for m in (head, embedding)):
        getattr(head, "base_layer", head).weight = torch.nn.Parameter(head.weight.clone())
        model.config.tie_word_embeddings = False


def _fingerprint(model: Any) -> str:
    """A hash of a sample of every weight, to notice a model that changed under a stopped run."""
    digest = hashlib.blake2b(digest_size=8)
    for weight in model.parameters():
        sample = weight.detach().flatten()[:: max(1, weight.numel() // 64)]
        digest.update(sample.float().cpu().numpy().tobytes())
    return digest.hexdigest()
