"""Turns a reply's phrases into regions."""

import json
from dataclasses import replace

from etude.core.images import Image
from etude.core.messages import images_in
from etude.core.regions import MAX_REGIONS, Region
from etude.core.sampling import Completion, Request, Sampler
from etude.core.selection import NO_PHRASES, RegionsRequest, phrases_in
from etude.engine.model import LocalModel
from etude.engine.selection.proposals import Proposals, Proposer
from etude.engine.selection.selector import MaskSelector, at_marks
from etude.engine.worker import compute

SAME_OBJECT = 0.5


class SelectingSampler:
    """`ordinary` samples every reply. One in another form than was taught stays as it is."""

    def __init__(
        self, model: LocalModel, proposer: Proposer, selector: MaskSelector, ordinary: Sampler
    ) -> None:
        self._model, self._ordinary = model, ordinary
        self._proposer, self._selector = proposer, selector

    async def sample(self, request: Request) -> list[Completion]:
        made = await self._ordinary.sample(request)
        images = images_in(request.messages)
        if not (isinstance(request, RegionsRequest) and images):
            return made
        return [await compute(self._with_regions, each, images[-1]) for each in made]

    def _with_regions(self, made: Completion, image: Image) -> Completion:
        if made.text.strip() == NO_PHRASES:
            return replace(made, text="[]")
        sequence = at_marks(self._model.chat, made.prompt_ids, made.ids)
        if not sequence.targets:
            return made
        runner, proposals = self._model.runner, self._proposer.of(image)
        (states,) = runner.each(runner.states, [sequence])
        logits = self._selector(states, proposals.descriptions).tolist()
        by_phrase = dict(reversed(list(zip(phrases_in(made.text), logits, strict=False))))
        regions: list[Region] = []
        for phrase, own in reversed(by_phrase.items()):
            regions += [proposals.region(index, phrase) for index in selected(own, proposals)]
        spelled = [region.as_dict() for region in regions[:MAX_REGIONS]]
        return replace(made, text=json.dumps(spelled, ensure_ascii=False))


def selected(logits: list[float], proposals: Proposals) -> list[int]:
    """Those with a probability above a half, but only the best of several on one object."""
    kept: list[int] = []
    for index in sorted(range(len(logits)), key=lambda index: -logits[index]):
        if logits[index] <= 0:
            break
        own, others = proposals.masks[index], proposals.masks[kept]
        if not ((own & others).sum((1, 2)) >= SAME_OBJECT * (own | others).sum((1, 2))).any():
            kept.append(index)
    return kept
