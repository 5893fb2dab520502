import asyncio
from contextlib import aclosing

import pytest
from endpoint import completion, error

from etude.core.constraint import Constraint
from etude.core.errors import InputError, RequestFailed
from etude.core.messages import Message
from etude.core.sampling import Request, Sampling, Usage
from etude.remote.endpoint import Endpoint
from etude.remote.sampler import RemoteSampler


def sample(endpoint, **fields):
    async def main():
        async with aclosing(RemoteSampler(Endpoint(endpoint.url), "m")) as sampler:
            return await sampler.sample(Request((Message.of("user", "Hi"),), Sampling(9), **fields))

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("answer", "requests"),
    [
        (lambda body: completion(*"a" * body.get("n", 1)), 1),
        (lambda body: completion("a"), 3),
        (lambda body: error(400, "n_cmpl is too great") if "n" in body else completion("a"), 4),
    ],
    ids=["honours n", "ignores n", "refuses n"],
)
def test_every_completion_arrives(endpoint, answer, requests):
    endpoint.answer = answer
    assert [made.text for made in sample(endpoint, n=3)] == ["a"] * 3
    assert len(endpoint.requests) == requests
    assert len({body["seed"] for body in endpoint.requests}) == min(requests, 3)


def test_fields_that_are_refused_are_replaced_or_dropped(endpoint):
    def strict(body):
        if "max_tokens" in body:
            return error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
        return error(400, 'Unknown name "seed"') if "seed" in body else completion("a")

    endpoint.answer = strict
    assert sample(endpoint)[0].text == "a"
    assert endpoint.requests[-1]["max_completion_tokens"] == 9


def test_a_constraint_is_sent_as_its_schema_or_refused(endpoint):
    with pytest.raises(InputError, match="no other constraint"):
        sample(endpoint, constraint=Constraint('start: "a"'))
    assert not endpoint.requests
    anything = Constraint("start: %json {}", '{"type": "object"}')
    sample(endpoint, constraint=anything)
    assert endpoint.requests[0]["response_format"] == {
        "type": "json_schema",
        "json_schema": {"name": "reply", "schema": {"type": "object"}},
    }
    endpoint.answer = lambda body: error(400, "This response_format type is unavailable")
    with pytest.raises(InputError, match=r"--no-constrain.*unavailable"):
        sample(endpoint, constraint=anything)


def test_a_rate_limit_is_waited_out(endpoint):
    endpoint.answer = lambda body: (
        error(429, "slow") if len(endpoint.requests) < 4 else completion("a")
    )
    assert sample(endpoint)[0].usage == Usage(10, 5)


def test_missing_content_and_usage(endpoint):
    endpoint.answer = lambda body: completion(None, finish="length", usage=None)
    (made,) = sample(endpoint)
    assert (made.text, made.finish, made.logprobs) == ("", "length", ())
    assert made.usage.prompt > 0


@pytest.mark.parametrize(
    "content", [{"choices": []}, {"error": "x"}, [1], "text", {"choices": [{}]}]
)
def test_a_reply_that_is_no_completion(endpoint, content):
    endpoint.answer = lambda body: (200, content)
    with pytest.raises(RequestFailed):
        sample(endpoint)
