"""What a method has measured of itself, in words."""

from collections.abc import Mapping
from typing import Any

from etude.core.text import count


def in_words(findings: Mapping[str, Any]) -> list[str]:
    lines = []
    if critic := findings.get("critic"):
        lines.append(
            f"On {len(critic['points'])} prefixes, the critic misses the mean reward of their "
            f"continuations by {critic['error']:.2f} (root mean square), and the best constant by "
            f"{critic['constant_error']:.2f}. Within a reply, its values vary by "
            f"{critic['spread_in_reply']:.2f}."
        )
    if compo := findings.get("compo"):
        lines.append(
            f"On {count(compo['pairs'], 'close pair')}, ComPO changed the log-probability of the "
            f"chosen reply by {compo['chosen_change']:+.3f} (a rise in {compo['chosen_rose']:.0%} "
            f"of them), and of the rejected one by {compo['rejected_change']:+.3f}."
        )
    if proposals := findings.get("proposals"):
        lines.append(
            f"The segmenter proposes {proposals['found']:,} of "
            f"{count(proposals['regions'], 'region')}, so no choice among its masks can pass a gPQ "
            f"of {proposals['gpq']:.3f}."
        )
    if "logprob" in (latent := findings.get("latent_steps", {})):
        lines.append(
            f"A held-out answer has a log-probability of {latent['logprob']:.2f} after its own "
            f"thoughts, and of {latent['swapped_logprob']:.2f} after another question's. If those "
            "are close, the thoughts carry nothing."
        )
    if (experts := findings.get("experts", {})).get("recall") is not None:
        lines.append(
            f"On held-out replies, the prerouter foresees {experts['recall']:.0%} of the experts. "
            f"The previous token's would be {experts['reuse']:.0%} of them."
        )
    if "kl" in experts:
        lines.append(
            f"The KL from the unchanged model is {experts['kl']:.3f} a token, and the likeliest "
            f"token is the same for {experts['same_token']:.0%} of them."
        )
    for kind, routing in findings.get("routing", {}).items():
        shares = ", ".join(f"{share:.0%}" for share in routing["first"])
        lines.append(
            f"Routing of {count(routing['tasks'], 'held-out task')} ({kind}): the agents rank "
            f"first in {shares}, and {routing['asked']:.1f} are chosen for each."
        )
    return lines


WORKINGS = {
    "share": "the winner had {:.0%} of the vote",
    "traces": "{:.1f} traces a task",
    "halted": "{:.1f} halted",
    "planned_share": "{:.0%} of the candidates had a plan",
    "split_share": "{:.0%} of the rulings were undecided",
    "fallback_share": "{:.0%} fell back on a vote",
    "right_to_wrong": "{:,} flips from right to wrong",
    "wrong_to_right": "{:,} from wrong to right",
    "rescued": "{:,} better than the first vote",
    "spoiled": "{:,} worse",
    "near_copy_share": "{:.1%} of the tasks recalled a near copy",
    "raised_share": "the agent raised an error in {:.0%} of the attempts",
}


def workings_in_words(workings: Mapping[str, Any]) -> str:
    """Of a strategy."""
    text = ", ".join(words.format(workings[n]) for n, words in WORKINGS.items() if n in workings)
    return f"{text[0].upper()}{text[1:]}." if text else ""
