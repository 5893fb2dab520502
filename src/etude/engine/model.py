"""A local model that can be sampled from, scored, changed and saved."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from etude.core.errors import InputError, PromptTooLong
from etude.core.extras import quietly
from etude.core.images import USUAL_SIZE
from etude.core.messages import Message
from etude.core.sampling import Sampling, TokenSequence
from etude.core.thinking import may_open_thinking
from etude.engine.cache.keeping import prompt_share, require_keepable, smaller_cache
from etude.engine.constrained.matcher import Grammars
from etude.engine.forward.fast_paths import FastPath
from etude.engine.forward.model_runner import ModelRunner
from etude.engine.forward.selfcheck import choose_runner
from etude.engine.forward.tree import Ids
from etude.engine.memory.estimate import OVERHEAD
from etude.engine.memory.footprint import Footprint
from etude.engine.memory.hardware import choose_device, host_memory
from etude.engine.memory.offload import on_host
from etude.engine.memory.options import ComputeOptions, settle
from etude.engine.memory.plan import ComputePlan
from etude.engine.memory.planning import estimate_of, make_plan
from etude.engine.memory.reservations import Reservation, reserved
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.scheduling.scheduler import Scheduler
from etude.engine.streaming.experts import exact_experts
from etude.engine.streaming.prerouter import prerouter_for
from etude.engine.templates.chat import Chat
from etude.engine.vision import whole_model
from etude.engine.vision.encoder import ImageEncoder
from etude.engine.vision.selfcheck import require_stock_equality
from etude.engine.weights import merging, saving
from etude.engine.weights.adapter_files import nesting_of, read_adapter, write_adapter
from etude.engine.weights.loading import (
    Lora,
    add_lora,
    fingerprint_of,
    load_model,
    load_shapes,
    load_streamed,
    load_tokenizer,
    load_with_towers,
)

TRIAL_QUESTION = (Message.of("user", "What is 17 times 23?"),)
TRIAL_TOKENS = 48
"""Enough for the longest mark that opens thinking, letter by letter."""


class LocalModel:
    """A transformers model with its chat template, model runner and scheduler.

    It holds the compute copy of the weights, which the sampler and the learner both run, so no
    weights are sent between them.
    """

    def __init__(
        self,
        name: str,
        plan: ComputePlan | ComputeOptions,
        *,
        lora: Lora | None = None,
        template_arguments: Mapping[str, Any] | None = None,
        image_size: int = USUAL_SIZE,
    ) -> None:
        """`plan` is a recorded one, or the options to make one from."""
        options = None
        if isinstance(plan, ComputeOptions):
            plan = options = settle(plan)
        device = choose_device(plan.device)
        self.name = name
        self.lora, self.template_arguments = lora, template_arguments
        self.version = 0
        """Of the weights. Each completion records it, so a learner can tell what is on-policy."""
        with quietly():
            footprint = Footprint.of(load_shapes(name, streams=plan.expert_bytes > 0), lora)
            if isinstance(plan, ComputeOptions):
                plan = make_plan(footprint, plan)
            if plan.expert_bytes:
                pools = {"budget": plan.expert_bytes, "bits": plan.expert_bits}
                model = load_streamed(name, plan.dtype, **pools)
            else:
                model = load_model(name, device, plan.dtype, plan.four_bit)
            self.chat = Chat(
                load_tokenizer(name), model.generation_config, template_arguments or {}
            )
            self.fingerprint = fingerprint_of(model)
            self._nesting = nesting_of(name, model) if lora else None
            self._adapted = add_lora(model, lora) if lora else None
            self.runner, self.plain_reason = choose_runner(model, plan)
            from_shapes, footprint = footprint, _as_it_runs(footprint, self.runner)
        if options and footprint != from_shapes:  # By now the weights have taken a GPU's memory.
            loaded = replace(options, four_bit=plan.four_bit)
            plan = self.runner.plan = make_plan(footprint, loaded, plan.memory)
        if (plan.int8 or plan.kv_bits) and not self.runner.has_kernels:
            what = "--quantization int8" if plan.int8 else "--kv-bits"
            why = self.plain_reason or self.runner.lacks[FastPath.KERNELS]
            raise InputError(f"{what} needs the CPU kernels, but {why}.")
        require_keepable(plan, self.runner, self.plain_reason)
        self.plan = plan
        self.prerouter = prerouter_for(self.runner, Path(name)) if plan.expert_bytes else None
        self.images = self.chat.images = ImageEncoder(
            name, self.chat.tokenizer, plan, size=image_size, has_kernels=self.runner.has_kernels
        )
        self.reads_images = False
        """Whether it has been readied for them. Then it is saved with its vision tower."""
        self.grammars = Grammars(self.chat, len(model.get_output_embeddings().weight))
        self.runner.grammars = self.grammars
        self.scheduler = Scheduler(self.runner, self.chat.stop_ids)
        config = model.config.get_text_config()
        self.width: int = config.hidden_size
        self.depth: int = config.num_hidden_layers
        options = options or ComputeOptions(plan.device, plan.dtype, learns=True, int16=plan.int16)
        self._estimate = estimate_of(footprint, options, plan)
        self.size = footprint.weights
        self.context = footprint.context
        self._start: ModelRunner | None = None
        """The reference model of a KL penalty, loaded on first use. With LoRA there is none."""
        self._own_head = model.get_output_embeddings().weight
        self._head_shift: Tensor | None = None

    def has_fingerprint(self, stored: str | None) -> bool:
        """Whether a run that stored this began with these weights, or does not say."""
        if stored in (None, self.fingerprint):
            return True
        with quietly():
            whole = load_with_towers(self.name, self.plan.dtype, self.plan.four_bit)
        return whole is not None and fingerprint_of(whole) == stored

    @property
    def has_known_head(self) -> bool:
        """Whether log-probabilities come from its head's matrix, and not from its own code."""
        return bool({FastPath.TREE, FastPath.HEAD} & self.runner.paths)

    def check_images(self) -> None:
        """Call it before the first image. It raises unless they are read as in the stock pass."""
        if self.reads_images:
            return
        if self.plan.kv_bits and self.images.family.is_two_way:
            raise InputError("--kv-bits takes no images with this model, which sees each whole.")
        if not self.plan.four_bit:  # The stock class cannot run on the rounded weights.
            size, self.images.size = self.images.size, min(self.images.size, USUAL_SIZE)
            try:
                with nullcontext() if self._adapted is None else self._adapted.disable_adapter():
                    require_stock_equality(self.runner, self.chat, self.images)
            finally:
                self.images.size = size
        self.reads_images = True

    def find_thinking(self, messages: tuple[Message, ...] = TRIAL_QUESTION) -> None:
        """Sets `chat.thinks` if the greedy reply to `messages` begins by thinking, which many
        templates do not show. The first token usually settles it, and nothing stays cached."""
        if self.chat.thinks:
            return
        prompt = self.chat.encode(messages)
        tokens = min(TRIAL_TOKENS, (self.context or len(prompt) + TRIAL_TOKENS) - len(prompt))
        if tokens < 1 or not self.has_room(len(prompt) + tokens):
            return
        sequence = SequenceState(prompt, Sampling(tokens, temperature=0), random.Random(0))
        self.scheduler.add(sequence)
        while self.scheduler.busy:
            self.scheduler.step()
            text = self.chat.decode(tuple(sequence.ids))
            self.chat.note_thinking(text)
            if self.chat.thinks or not may_open_thinking(text):
                self.scheduler.cancel(sequence)
                self.scheduler.step()
        self.forget()

    def peak_memory(self, cached_tokens: int = 0, rollout_tokens: float = 0) -> float:
        """The bytes of a training run whose passes are full, that caches so many tokens, and that
        has so many in a step's rollouts. A local judge counts too."""
        cached_tokens = min(cached_tokens, self.plan.cache_tokens)
        own = self._estimate.peak(self.plan, cached_tokens, rollout_tokens)
        return own + reserved(self.plan.device)

    def reservation(self) -> Reservation:
        return self._estimate.reservation(self.plan)

    def has_room(self, tokens: int, reply: int = 0) -> bool:
        """For a prompt and its longest reply, which the context may cut short. The tokens of the
        `reply` are kept exact, however prompts are."""
        tokens = min(tokens, self.context or tokens)
        needed = tokens + min(reply, tokens) * (1 / prompt_share(self.plan) - 1)
        return self.plan.longest is None or needed <= self.plan.longest

    def require_room(self, tokens: int, what: str = "A prompt", reply: int = 0) -> None:
        if not self.has_room(tokens, reply):
            rounded = "--four-bit, " if self.lora and not self.plan.four_bit else ""
            if self.runner.has_kernels and (flag := smaller_cache(self.plan, tokens, reply)):
                rounded += f"{flag} (in eval, predict or serve), "
            raise PromptTooLong(
                f"{what} with its longest reply takes {tokens:,} tokens, and the memory holds "
                f"{self.plan.longest:,}. Try a lower --max-tokens, {rounded}or a smaller model. "
                "--memory GB sets the budget."
            )

    def forget(self) -> None:
        """Frees the KV cache and the other memory of sampling. What is sampled next then rounds as
        in a fresh process."""
        self.scheduler.forget()

    def begin_rollout(self, *, keeps_activations: bool = False) -> None:
        """What is sampled until `end_rollout` is learned from. Both forget what was sampled."""
        self.forget()
        self.runner.begin_rollout(keeps_activations)

    def end_rollout(self) -> None:
        self.scheduler.preempt()
        self.runner.end_rollout()

    @contextmanager
    def unrounded(self) -> Iterator[None]:
        """Within this, streamed experts are exact and truly routed, and the adapter is off."""
        with ExitStack() as stack:
            stack.enter_context(exact_experts(self.runner.model))
            if self.prerouter is not None:
                stack.enter_context(self.prerouter.switched_off())
            if self._adapted is not None:
                stack.enter_context(self._adapted.disable_adapter())
            yield

    def weights_changed(self, version: int) -> None:
        self.version = version
        self.forget()

    def trainable(self) -> dict[str, torch.nn.Parameter]:
        return {n: p for n, p in self.runner.model.named_parameters() if p.requires_grad}

    def master_weights(self) -> dict[str, Tensor]:
        """The trainable weights in float32. Where they are computed in it, the same tensors,
        unless the plan keeps them in host memory."""
        weights: dict[str, Tensor] = dict(self.trainable())
        if rounded := [name for name, weight in weights.items() if weight.dtype != torch.float32]:
            # Read again, not cast, so that a float32 model keeps the bits that bfloat16 drops.
            with quietly():
                device = "cpu" if self.plan.streamed else self.plan.device
                exact = dict(load_model(self.name, device, "float32").named_parameters())
            weights |= {name: exact.pop(name).detach() for name in rounded}
        if self.plan.streamed:
            for name in weights:
                weights[name] = on_host(weights[name], self.runner.model.device)
        return weights

    @torch.no_grad()
    def start_logprobs(self, sequences: Sequence[TokenSequence], temperature: float) -> Tensor:
        """The reference log-probabilities: under the weights that training started from."""
        if self._adapted is not None:
            with self._adapted.disable_adapter():
                return self.runner.forward(sequences, temperature).logprobs
        if self._start is None:
            with quietly():
                model = load_model(self.name, self.plan.device, self.plan.dtype)
                self._start = choose_runner(model.requires_grad_(False), self.plan)[0]
            self._start.grammars = self.grammars
        return self._start.forward(sequences, temperature).logprobs

    def logprobs(self, sequences: Sequence[TokenSequence]) -> list[float]:
        """Each sequence's, summed over its targets."""
        runner = self.runner
        return [float(each.sum()) for each in runner.each(lambda s: runner(s, 1)[0], sequences)]

    def prompt_states(self, prompts: Sequence[Ids], layers: Sequence[int]) -> Tensor:
        """The outputs of `layers` at each prompt's last token, with any adapter switched off."""
        sequences = [TokenSequence.of_reply(prompt, (0,)) for prompt in prompts]
        with nullcontext() if self._adapted is None else self._adapted.disable_adapter():
            return torch.cat(
                self.runner.each(partial(self.runner.states, layers=layers), sequences)
            )

    def question_states(self, questions: Sequence[str]) -> list[Tensor]:
        """For each, asked alone: `[tokens, layers, width]`, at its own tokens and not the
        template's. Layer 0 is the embedding."""
        sequences = []
        for question in questions:
            ids, span = self.chat.span_of(question)
            if len(ids) >= (self.context or len(ids) + 1) or not self.has_room(len(ids)):
                raise PromptTooLong(f"A question of {len(ids):,} tokens is too long.")
            sequences.append(
                TokenSequence((*ids[: span.stop], 0), range(span.start + 1, span.stop + 1))
            )
        read = partial(self.runner.states, layers=range(self.depth + 1))
        return [
            each.unflatten(1, (self.depth + 1, -1)) for each in self.runner.each(read, sequences)
        ]

    def reply_states(self, sequences: Sequence[TokenSequence], layers: Sequence[int]) -> Tensor:
        """`[sequences, layers, width]`: the mean of the states that predict each one's targets."""
        read = partial(self.runner.states, layers=layers)
        means = [each.mean(0) for each in self.runner.each(read, sequences)]
        return torch.stack(means).reshape(len(means), len(layers), -1)

    @torch.no_grad()
    def shift_head(self, shift: Tensor | None) -> None:
        """Adds `shift` to the output matrix, in place of any earlier one. The trainable weights
        stay as they are, and so does an embedding that was tied to the head."""
        head, own = self.runner.model.get_output_embeddings(), self._own_head
        if shift is not None:
            own = torch.nn.Parameter((own + shift.to(own.device)).to(own.dtype), False)
        head.weight, self._head_shift = own, shift
        self.forget()
        self.runner.rewire()

    def save_adapter(self, folder: Path) -> None:
        """In peft's format."""
        assert self._adapted is not None
        with quietly():
            write_adapter(self._adapted, folder, self._nesting)

    def load_adapter(self, folder: Path) -> None:
        read_adapter(self._adapted, folder, self._nesting)
        self.forget()

    @torch.no_grad()
    def save(self, folder: Path, weights: Mapping[str, Tensor]) -> None:
        """Writes a float32 model with these trainable `weights`, for plain transformers.

        An adapter is merged into it, and also written alone to `folder / "adapter"`. Afterwards
        this model can be sampled from, but not trained.
        """
        self.forget()
        self.runner.release()
        self._start = None
        model, adapted, shift = self.runner.model, self._adapted, self._head_shift
        if shift is not None and not self._saves_a_copy:
            self.shift_head(None)  # It is added again below, after any adapter is merged.
        with quietly(), ExitStack() as stack:
            if self._saves_a_copy:
                folder.mkdir(exist_ok=True)
                spill_to = folder if self.spills_when_saving else None
                model = stack.enter_context(saving.float32_copy(self.name, spill_to))
                if self.plan.four_bit:
                    saving.copy_dequantised(self.runner.model, model)
                adapted = add_lora(model, self.lora) if self.lora else None
            parameters = dict(model.named_parameters())
            for name, weight in weights.items():
                parameters[name].copy_(weight)
            if adapted is not None:
                if shift is None:  # Or the adapter would be only a part of what was learned.
                    write_adapter(adapted, folder / "adapter", self._nesting)
                merging.merge_adapter(adapted)
                if not self._saves_a_copy:
                    self.runner.rewire()
            if shift is not None:
                merging.untie_head(model).add_(shift.to(model.device))
            if self.reads_images:
                model = whole_model.around(model, self.images.name)
            saving.write_model(model, self.chat, folder)
            if self.reads_images:
                images = self.images
                whole_model.write_processor(images.name, images.family, images.size, folder)

    @property
    def spills_when_saving(self) -> bool:
        """Whether a float32 copy of the model must lie on the disk, for lack of memory."""
        plan = self.plan
        memory = plan.memory if plan.memory and plan.device == "cpu" else host_memory()
        # The copy is made from mapped files, beside the compute copy or the master weights.
        return self._saves_a_copy and OVERHEAD["cpu"] + 10 * self.size > memory

    @property
    def _saves_a_copy(self) -> bool:
        # A GPU's graphs would go on applying an adapter or a shift that was merged in place.
        merges = self.lora is not None or self._head_shift is not None
        merges_on_gpu = merges and self.plan.device == "cuda"
        return self.plan.dtype != "float32" or self.plan.four_bit or merges_on_gpu


def _as_it_runs(footprint: Footprint, runner: ModelRunner) -> Footprint:
    """With what the shapes could not tell."""
    if runner.plan.device == "cpu" and not runner.has_kernels:  # torch's layers keep more.
        footprint = replace(footprint, is_fusable=False)
    holds_logits = not {FastPath.TREE, FastPath.HEAD} & runner.paths
    return replace(footprint, holds_logits=holds_logits, state_bytes=runner.state_bytes())
