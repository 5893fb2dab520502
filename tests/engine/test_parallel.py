"""ParaThinker's attention, against the stock model with a mask and positions that are written out."""

import asyncio

import pytest
import tiny
import torch
from helpers import load
from transformers import AutoModelForCausalLM

from etude.core.messages import Message
from etude.core.parallel import PathsRequest, SummaryRequest
from etude.core.sampling import Sampling
from etude.engine.parallel.layouts import Packed
from etude.engine.parallel.runner import PathRunner
from etude.engine.parallel.sampler import PathSampler
from etude.engine.parallel.segments import Segment, path_segment, summary_segment, to_learn
from etude.engine.sampler import LocalSampler

PROMPT = Segment((5, 6))
PATHS = Segment((7, 8, 9), 3, (PROMPT,)), Segment((10, 11), 8, (PROMPT,))
SUMMARY = Segment((12, 13), 0, (PROMPT, *PATHS))
SEQUENCES = [to_learn(segment, segment.ids[1:]) for segment in (*PATHS, SUMMARY)]
POSITIONS = [0, 1, 2, 3, 4, 2, 3, 5, 6]


def stock_table(folder, ids, **more):
    stock = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager").eval()
    with torch.no_grad():
        return stock(torch.tensor([ids]), **more).logits[0].log_softmax(-1).numpy()


def with_random_embeddings(local):
    runner = PathRunner(local)
    torch.manual_seed(0)
    for table in runner.embeddings.parameters():
        torch.nn.init.normal_(table)
    return runner


def test_paths_begin_together_and_the_summary_after_the_longest():
    assert Packed([SUMMARY], torch.device("cpu")).positions.tolist() == POSITIONS


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_a_path_is_as_it_would_be_alone(family, device, tmp_path):
    folder = tiny.save(tmp_path / family, family)
    together = PathRunner(load(folder, device))(SEQUENCES, 1.0).logprobs.tolist()
    first, second = (stock_table(folder, path.visible_ids) for path in PATHS)
    assert together[:3] == pytest.approx([first[2, 8], first[3, 9], second[2, 11]], abs=1e-4)


def test_the_summary_attends_to_every_path(model, device):
    visible = torch.ones(9, 9).tril().bool()
    visible[5:7, 2:5] = False
    mask = torch.zeros(9, 9).masked_fill(~visible, -1e30)[None, None]
    table = stock_table(
        model, SUMMARY.visible_ids, attention_mask=mask, position_ids=torch.tensor([POSITIONS])
    )
    found = PathRunner(load(model, device))(SEQUENCES, 1.0).logprobs[-1].item()
    assert found == pytest.approx(table[7, 13], abs=1e-5)
    assert found != pytest.approx(stock_table(model, SUMMARY.visible_ids)[7, 13], abs=1e-5)


def test_only_the_paths_that_are_there_learn_their_embeddings(model, device):
    def gradients(batch_tokens):
        runner = with_random_embeddings(load(model, device, batch_tokens=batch_tokens))
        runner(SEQUENCES, 1.0).logprobs.sum().backward()
        return [table.grad for table in runner.embeddings.parameters()]

    kept = gradients(512)
    for gradient in kept:
        assert gradient.flatten(1).any(1).nonzero().flatten().tolist() == [2, 7]
    torch.testing.assert_close(gradients(2), kept)  # Each layer is computed again.


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2"])
def test_decoding_gives_the_learners_probabilities(family, device, tmp_path):
    local = load(tiny.save(tmp_path / family, family), device, decode_rows=4)
    runner = with_random_embeddings(local)
    sampler = PathSampler(local, runner, LocalSampler(local))

    async def think(question, tokens):
        messages = (Message.of("user", question),)
        paths = await sampler.sample(PathsRequest(messages, Sampling(tokens), n=3))
        ids = tuple(path.ids[: 2 + number] for number, path in enumerate(paths))
        (summary,) = await sampler.sample(SummaryRequest(messages, Sampling(tokens), paths=ids))
        return Segment(local.chat.encode(messages)), paths, ids, summary

    async def all_of_them():
        return await asyncio.gather(think("Why?", 3), think("And why not?", 9), think("How?", 6))

    for prompt, paths, ids, summary in asyncio.run(all_of_them()):
        whole = [path_segment(local.chat, prompt, n, p.ids) for n, p in enumerate(paths, 1)]
        cut = tuple(path_segment(local.chat, prompt, n, each) for n, each in enumerate(ids, 1))
        segments = [*whole, summary_segment(local.chat, cut, summary.ids)]
        for segment, made in zip(segments, [*paths, summary], strict=True):
            learned = runner([to_learn(segment, made.ids)], 1.0).logprobs.tolist()
            assert made.logprobs == pytest.approx(learned, abs=2e-3)
