"""Thinking is closed at its budget, and what closed it is no action of the model's."""

from dataclasses import replace

import pytest
import subwords
import tiny
import torch
from helpers import group, load
from subwords import HARMONY, LABELS, QUESTION, TAGS, THINKS, together

from etude.core.attempt import Attempt
from etude.core.sampling import Completion, Finish, Request, Sampling, TokenSequence, joined
from etude.core.thinking import without_thinking
from etude.engine.scheduling.thinking_budget import GRACE, ThinkingBudget
from etude.training.batch import TrainBatch
from etude.training.closing import close_thinking
from etude.training.credit.relative import centre, within_groups
from etude.training.credit.staying import with_allowed_mass
from etude.training.losses.clipped import Clipped
from etude.training.seams import Method

CLOSING = "\n</think>\n\n"


@pytest.fixture(scope="module")
def thinker(model):
    """Its prompt opens the thinking, and each of its tokens is a character."""
    return load(model, template_arguments={"think": True})


def replies(local, budget, tokens=40, temperature=1.0, least=None, **fields):
    sampling = Sampling(tokens, least or 0, temperature, thinking_budget=budget)
    (made,) = together(local, Request(QUESTION, sampling, **fields))
    if isinstance(made, Exception):
        raise made
    return made


@pytest.mark.parametrize("family", ["llama", "lfm2", "falcon_h1"])
@pytest.mark.parametrize("temperature", [0, 0.7])
def test_the_model_goes_on_from_the_closing_mark(family, temperature, device):
    """Greedy replies take the path with drafts."""
    local = load(tiny.save("m", family), device, template_arguments={"think": True})
    (free,), (made,) = (replies(local, budget, 30, temperature, least=30) for budget in (0, 6))
    assert not free.forced and made.ids[:6] == free.ids[:6]
    assert made.forced == tuple(range(6, 17)) and local.chat.text(made.ids[6:17]) == CLOSING
    with torch.no_grad():
        logits = tiny.model(family)(torch.tensor([made.sequence.ids])).logits[0, -31:-1]
    logits[:, tiny.END] = -torch.inf
    stock = (logits / (temperature or 1)).log_softmax(-1)[range(30), list(made.ids)]
    stock[6:17] = 0
    assert made.logprobs == pytest.approx(stock.tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "opened", "start"),
    [
        ({}, True, ""),
        ({"special": TAGS}, True, ""),
        ({"template": THINKS}, False, "<think>"),
        ({"template": THINKS, "added": TAGS}, False, "\n<think>"),
        ({"template": THINKS, "kind": subwords.sentencepiece}, False, "<think>"),
        (HARMONY, False, "<|channel|>analysis<|message|>"),
    ],
)
def test_a_constraint_holds_after_the_closing(options, opened, start, insists):
    local = load(subwords.save("m", **options), template_arguments={"think": opened})
    insists(local, start + "Hm, " * 20)
    (made,) = replies(local, 20, tokens=60, constraint=LABELS)
    assert made.forced[0] == 20 and made.finish is Finish.STOP
    assert without_thinking(made.text).strip() in {"red", "green", "grey", "green tea"}
    learned = local.runner([made.sequence], 1.0).logprobs[20:]
    assert learned.tolist() == pytest.approx(made.logprobs[20:], abs=1e-4)


@pytest.mark.parametrize(
    ("text", "closed_after"),
    [
        ("<think>It is so", "<think>It"),
        ("<think></think>It is so", None),
        ("<think>I</think>It is so", None),
        ("<think>I<3 it", "<think>I<3"),
        ("<think>I€ and so", "<think>I€"),
        ("      <think>It", "      <think>"),
        ("Yes <think> is a tag", None),
        ("<think>" + "<" * 40, "<think>" + "<" * (2 + GRACE)),
    ],
)
def test_only_thinking_that_opens_the_reply_is_closed_and_never_within_a_mark(text, closed_after):
    chat = load(subwords.save("m")).chat
    ids = [i for character in text for i in chat.encode_text(character)]
    budget = ThinkingBudget(chat, 9)
    closed = [size for size in range(1, len(ids) + 1) if budget.closing(ids[:size])]
    assert [chat.text(ids[:size]) for size in closed] == [closed_after] * bool(closed_after)


def test_the_closing_is_the_templates_own():
    template = (
        "{% for m in messages %}<s>{% if m.reasoning %}[THINK]{{ m.reasoning }}.[/THINK] <r>"
        "{% endif %}{{ m.content }}<end>{% endfor %}{{ '<s>' if add_generation_prompt }}"
    )
    assert load(subwords.save("m", template=template)).chat.closing == ".[/THINK] "


def test_the_limit_on_the_reply_still_holds(thinker):
    (made,) = replies(thinker, 6, tokens=9, least=9)
    assert (len(made.ids), made.forced, made.finish) == (9, (6, 7, 8), Finish.LENGTH)


def test_the_closing_is_streamed(thinker):
    seen = []
    (made,) = replies(thinker, 6, least=20, watch=lambda _, token: seen.append(token.text))
    assert "".join(seen) == made.text and CLOSING in made.text


def gradient(local, learn):
    local.runner.zero_grad()
    learn()
    return torch.cat([weight.grad.flatten() for weight in local.trainable().values()])


def test_a_policy_gradient_leaves_out_the_closing(thinker):
    made = replies(thinker, 6, tokens=24, least=24, n=2)
    scored = replace(group([1.0, 0.0]), attempts=tuple(Attempt(c.text, (c,)) for c in made))
    examples = within_groups(centre)([scored])
    ours = gradient(thinker, TrainBatch(thinker, examples, Clipped(), 1.0).run)

    def by_hand():
        for one, advantage in zip(made, (0.5, -0.5), strict=True):
            logprobs = thinker.runner([TokenSequence.of_reply(one.prompt_ids, one.ids)], 1.0)[0]
            (-advantage * (logprobs[:6].sum() + logprobs[17:].sum()) / 48).backward()

    torch.testing.assert_close(ours, gradient(thinker, by_hand), atol=1e-5, rtol=1e-3)


def test_nor_is_it_trained_in_an_episode_or_as_a_constraints_allowed_mass(thinker):
    (first,) = replies(thinker, 6, tokens=24, least=24)
    second = Completion("", Finish.STOP, (*first.sequence.ids, 9), (5, 6, 7), forced=(1,))
    (episode,) = joined([first.sequence, second.sequence])
    is_zero = thinker.runner([episode], 1.0).logprobs == 0
    assert is_zero.nonzero().flatten().tolist() == [*range(6, 17), 25]

    (held,) = replies(thinker, 6, constraint=LABELS)
    scored = replace(group([1.0]), attempts=(Attempt(held.text, (held,)),))
    free, _ = with_allowed_mass(Method(lambda _: [], Clipped()), 1).credit([scored])
    assert not thinker.runner([free.sequence], 1.0).logprobs[list(held.forced)].any()


def test_distill_learns_the_closing_and_the_end_token_alone():
    prompt = (1, 9)
    made = [
        Completion("", Finish.STOP, prompt, (5, 6, 7, 8, 9, tiny.END), forced=(2, 3)),
        Completion("", Finish.LENGTH, prompt, (5, 6, 7, 8, 9, 9), forced=(2, 3)),
        Completion("", Finish.STOP, prompt, (7, 8, 9, tiny.END)),
    ]
    scored = replace(group([0.0, 0.0, 1.0]), attempts=tuple(Attempt("", (c,)) for c in made))
    method = close_thinking({tiny.END})
    learned = [example.sequence for example in method.credit([scored])]
    assert [(each.targets, each.forced) for each in learned] == [((4, 5, 7), ()), ((4, 5), ())]
    assert method.after_step([scored]) == {"closed_share": pytest.approx(2 / 3)}
