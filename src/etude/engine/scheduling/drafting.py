"""Prompt lookup: guesses how a reply goes on from where its last tokens stood before."""

from collections.abc import Sequence

from etude.engine.constrained.vocabulary import Mask
from etude.engine.forward.tree import Ids
from etude.engine.scheduling.drawing import SequenceState
from etude.engine.vision.tokens import are_in_use

PASS_TOKENS = 6
"""A pass with so many tokens waits for the weights, and takes little longer than one with one."""
DRAFT_LENGTHS = {4: 5, 3: 2, 2: 2, 1: 2}
"""By the length of the match. A token pays if it is right one time in ten."""


def drafts_for(sequences: Sequence[SequenceState], max_run: int) -> list[Ids]:
    """For each running sequence, the tokens to try after those that the model has yet to read.
    Only greedy ones get any."""
    room = PASS_TOKENS // len(sequences) - 1
    drafts: list[Ids] = []
    for sequence in sequences:
        ids, sampling = sequence.ids, sequence.sampling
        most = min(room, sampling.max_tokens - len(ids) - 1)
        if most < 1 or sampling.temperature or len(ids) - sequence.computed > max_run:
            drafts.append(())
        else:
            drafts.append(look_up((*_after_images(sequence.prompt), *ids), most, sequence.mask))
    return drafts


def _after_images(prompt: Ids) -> Ids:
    if not are_in_use():
        return prompt
    return prompt[max((place + 1 for place, i in enumerate(prompt) if i < 0), default=0) :]


def look_up(ids: Ids, most: int, mask: Mask | None) -> Ids:
    """What followed the latest of the longest earlier matches of the end of `ids`, if `mask` allows
    its first token."""
    text = "".join(map(chr, ids))  # So that the search runs in C.
    for matched, length in DRAFT_LENGTHS.items():
        if (start := text.rfind(text[-matched:], 0, -1)) >= 0:
            draft = ids[start + matched :][: min(most, length)]
            if mask is None or mask >> draft[0] & 1:
                return draft
    return ()
