"""An endpoint that silently cuts a prompt is told from one that only counts oddly."""

import asyncio
from contextlib import aclosing

import pytest
from endpoint import completion, error

from etude.core.errors import RequestTooLong
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling
from etude.remote.endpoint import Endpoint
from etude.remote.sampler import RemoteSampler


def chat(*words):
    roles = ("user", "assistant")
    return tuple(Message.of(roles[i % 2], "the " * n) for i, n in enumerate(words))


def words_in(body):
    return [len(message["content"].split()) + 3 for message in body["messages"]]


def are_cut(endpoint, bill, *chats):
    def answer(body):
        count = bill(words_in(body))
        if count == "refuses":
            return error(400, "over the context length")
        return completion("ok", usage=None if count is None else (count, 1))

    async def is_cut(sampler, messages):
        try:
            await sampler.sample(Request(messages, Sampling(4)))
        except RequestTooLong:
            return True
        return False

    async def ask():
        async with aclosing(RemoteSampler(Endpoint(endpoint.url), "m")) as sampler:
            return [await is_cut(sampler, messages) for messages in chats]

    endpoint.answer = answer
    return asyncio.run(ask())


def drops_turns(counts):
    while sum(counts) > 4096 and len(counts) > 1:
        counts = counts[1:]
    return sum(counts)


@pytest.mark.parametrize("context", [4096, 2050, 3333])
def test_a_prompt_that_is_cut_fails(endpoint, context):
    chats = chat(20_000), chat(10), chat(context - 20), chat(9000), chat(context + 200)
    found = are_cut(endpoint, lambda counts: min(sum(counts), context), *chats)
    assert found == [True, False, False, True, True]


def test_a_chat_that_loses_its_first_turns_fails(endpoint):
    assert are_cut(endpoint, drops_turns, chat(900, 9, 9), chat(5000, 9, 9)) == [False, True]


@pytest.mark.parametrize(
    "bill, most_probes",
    [
        (lambda counts: None, 0),
        (lambda counts: 0, 0),
        (lambda counts: 10, 0),
        (lambda counts: 4096, 1),
        (sum, 0),
        (lambda counts: sum(counts) // 3, 2),
        (lambda counts: "refuses" if sum(counts) > 8903 else sum(counts) // 3, 2),
    ],
    ids=["absent", "zero", "small", "constant", "true", "large tokens", "just fits"],
)
def test_odd_counts_raise_no_alarm(endpoint, bill, most_probes):
    chats = chat(8900), chat(10), chat(7100), chat(8900)
    assert not any(are_cut(endpoint, bill, *chats))
    assert len(endpoint.requests) <= len(chats) + most_probes


def test_counts_that_leave_out_cached_tokens_raise_no_alarm(endpoint):
    def uncached(counts):
        *earlier, last = (body["messages"][0]["content"] for body in endpoint.requests)
        return 40 if last in earlier else sum(counts)

    assert are_cut(endpoint, uncached, chat(9000), chat(9000), chat(9000)) == [False] * 3
