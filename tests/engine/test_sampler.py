import asyncio
from collections import Counter

import pytest
import tiny
import torch
from helpers import load

from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.sampling import Finish, Request, Sampling, TokenSequence
from etude.engine.sampler import LocalSampler
from etude.engine.scheduling import drawing


def ask(text="Hi", *, n=1, seed=0, max_tokens=8, **sampling):
    return Request((Message.of("user", text),), Sampling(max_tokens, **sampling), seed, n)


def sample(model, *requests):
    async def main():
        sampler = LocalSampler(model)
        return await asyncio.gather(*map(sampler.sample, requests))

    return [completion for found in asyncio.run(main()) for completion in found]


def chi_squared_z(counts, probabilities):
    """How many standard deviations the statistic lies above its mean, with rare cells pooled."""
    n = sum(counts.values())
    cells = [(counts[i], n * p) for i, p in enumerate(probabilities.tolist())]
    rare = [cell for cell in cells if cell[1] < 5]
    cells = [cell for cell in cells if cell[1] >= 5]
    cells += [tuple(map(sum, zip(*rare, strict=True)))] if rare else []
    statistic = sum((seen - expected) ** 2 / expected for seen, expected in cells)
    return (statistic - len(cells) + 1) / (2 * len(cells) - 2) ** 0.5


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0.6, 1.3])
@torch.no_grad()
def test_sampled_tokens_follow_the_models_distribution(model, temperature, device, monkeypatch):
    monkeypatch.setattr(drawing, "BLOCK", 16)
    replies = sample(load(model, device), ask(n=6000, max_tokens=2, temperature=temperature))
    likeliest = Counter(reply.ids[0] for reply in replies if len(reply.ids) == 2).most_common(1)
    for start in [(), (likeliest[0][0],)]:
        at = len(start)
        counts = Counter(reply.ids[at] for reply in replies if reply.ids[:at] == start)
        logits = tiny.model()(torch.tensor([replies[0].prompt_ids + start])).logits[0, -1]
        assert chi_squared_z(counts, (logits / temperature).softmax(-1)) < 3.5
        if not start:  # The test can tell a wrong temperature.
            assert chi_squared_z(counts, logits.softmax(-1)) > 6


@pytest.mark.parametrize("family", ["llama", "gemma2", "lfm2", "falcon_h1"])
@pytest.mark.parametrize("temperature", [0.6, 1.3])
def test_sampler_and_learner_agree_on_probabilities(family, temperature, device):
    local = load(tiny.save("m", family), device)
    replies = sample(local, ask(n=4, max_tokens=20, temperature=temperature))
    sequences = [TokenSequence.of_reply(reply.prompt_ids, reply.ids) for reply in replies]
    drawn = torch.tensor([logprob for reply in replies for logprob in reply.logprobs])
    assert (
        (local.runner(sequences, temperature).logprobs.cpu() - drawn).exp() - 1
    ).abs().max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_reply_does_not_depend_on_its_batch(model, temperature, device):
    local = load(model, device)
    requests = [
        ask(text, seed=seed, max_tokens=tokens, temperature=temperature)
        for seed, (text, tokens) in enumerate([("a", 9), ("long " * 60, 30), ("long a", 2)] * 2)
    ]
    alone = [sample(local, request)[0].ids for request in requests]
    assert [reply.ids for reply in sample(local, *requests)] == alone
    for tight in ({"decode_rows": 2}, {"cache_tokens": 10}, {"batch_tokens": 7}):
        assert [reply.ids for reply in sample(load(model, device, **tight), *requests)] == alone


def test_the_models_own_sampling_defaults_are_ignored():
    local = load(tiny.save("m", generation={"do_sample": True, "top_k": 1}))
    first = sample(local, ask(n=8))
    local.forget()
    again = sample(local, ask(n=8))
    assert len({reply.ids for reply in first}) == 8
    assert first == again
    assert first != sample(local, ask(n=8, seed=1))


def test_every_end_token_stops_a_reply():
    local = load(tiny.save("m", generation={"eos_token_id": [tiny.END, tiny.STOP]}))
    replies = sample(local, ask(n=200, max_tokens=20))
    stops = {tiny.END, tiny.STOP}
    assert {reply.ids[-1] for reply in replies if reply.finish is Finish.STOP} == stops
    assert not any(stops & set(reply.ids[:-1]) for reply in replies)
    assert not any("<stop>" in reply.text or "<end>" in reply.text for reply in replies)
    assert {len(reply.ids) for reply in replies if reply.finish is Finish.LENGTH} == {20}


def test_the_token_that_closes_a_turn_stops_even_if_no_config_names_it():
    local = load(tiny.save("m", template=tiny.TEMPLATE.replace("<end>", "<stop>")))
    assert local.chat.stop_ids == {tiny.END, tiny.STOP}
    assert local.chat.encode_reply("a")[-1] == tiny.STOP


def test_no_reply_ends_before_min_tokens(model):
    lengths = {len(reply.ids) for reply in sample(load(model), ask(n=300, min_tokens=5))}
    assert min(lengths) == 6


def test_thinking_that_the_template_opens_shows_in_the_reply(model):
    assert not sample(load(model), ask())[0].text.startswith("<think>")
    thinking = load(model, template_arguments={"think": True})
    assert sample(thinking, ask())[0].text.startswith("<think>")


def test_a_reply_is_cut_at_the_context_and_a_longer_prompt_is_refused():
    local = load(tiny.save("m", "gpt2", max_position_embeddings=24))
    (reply,) = sample(local, ask("abcdefgh", max_tokens=50, min_tokens=50))
    assert (len(reply.prompt_ids + reply.ids), reply.finish) == (24, Finish.LENGTH)
    with pytest.raises(InputError, match="does not fit"):
        sample(local, ask("a" * 24))


def test_a_cancelled_request_leaves_and_the_others_go_on(model):
    local = load(model)
    (expected,) = sample(local, ask("b", max_tokens=30, min_tokens=30))

    async def main():
        sampler = LocalSampler(local)
        doomed = asyncio.create_task(sampler.sample(ask("a", max_tokens=400, min_tokens=400)))
        kept = asyncio.create_task(sampler.sample(ask("b", max_tokens=30, min_tokens=30)))
        while len(passes) < 5:
            await asyncio.sleep(0)
        doomed.cancel()
        (reply,) = await kept
        await sampler.sample(ask(max_tokens=1))
        return reply

    passes = []
    local.runner.model.get_input_embeddings().register_forward_hook(lambda *_: passes.append(1))
    assert asyncio.run(main()).ids == expected.ids
    assert len(passes) < 400


def test_a_model_without_a_chat_template_gets_a_plain_one():
    local = load(tiny.save("m", template=None))
    prompt = local.chat.encode((Message.of("user", "Hi"),))
    assert local.chat.decode(prompt) == "User: Hi\n\nAssistant:\n"


@pytest.mark.parametrize("refusal", ["{{ raise_exception('No system role') }}", ""])
def test_a_system_prompt_joins_the_first_question_where_the_template_has_none(refusal):
    template = f"{{% for m in messages %}}{{% if m.role == 'system' %}}{refusal}"
    template += "{% else %}<s>{{ m.content }}<end>{% endif %}{% endfor %}"
    chat = load(tiny.save("m", template=template)).chat
    assert (
        chat.render((Message.of("system", "Be kind"), Message.of("user", "Hi")))
        == "<s>Be kind\n\nHi<end>"
    )


@pytest.mark.parametrize(
    ("switch", "arguments", "thinks"),
    [
        ("{{ '<think></think>' if enable_thinking is false }}", {}, True),
        ("{{ '<think></think>' if enable_thinking is false }}", {"enable_thinking": False}, False),
        ("{{ '<think>' if enable_thinking }}", {}, False),
    ],
)
def test_whether_a_model_thinks(switch, arguments, thinks):
    assert (
        load(
            tiny.save("m", template=tiny.TEMPLATE + switch), template_arguments=arguments
        ).chat.thinks
        == thinks
    )


def test_the_nucleus_of_each_row_is_its_own(device, monkeypatch):
    """The last three rows need more than their two likeliest, so they are sorted."""
    monkeypatch.setattr(drawing, "BLOCK", 2)
    monkeypatch.setattr(drawing, "SORTED_ROWS", 2)
    weights = torch.tensor([[1.0, 8, 4, 3]] * 5, device=device)
    shares = torch.tensor([0.4, 0.7, 0.8, 0.95, 0.9], device=device)
    kept = [[0, 8, 0, 0], [0, 8, 4, 0], [0, 8, 4, 3], [1, 8, 4, 3], [0, 8, 4, 3]]
    assert drawing._nucleus(weights, shares).tolist() == kept
