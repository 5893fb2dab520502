import random

import pytest
from llguidance import LLMatcher, LLTokenizer

CLOSERS = list(b'"]},')


@pytest.fixture(scope="session")
def walks():
    """Random replies under a constraint, a byte at a time. No walk may reach a dead end."""
    tokenizer = LLTokenizer("byte")

    def walk(matcher, rng):
        reply = bytearray()
        while len(reply) < 3000:
            bias = matcher.compute_logit_bias()
            assert not matcher.is_error(), (bytes(reply), matcher.get_error())
            allowed = [byte for byte in range(255) if bias[byte]]
            if matcher.is_accepting() and (not allowed or rng.random() < 0.3):
                return reply.decode()
            assert allowed, bytes(reply)
            closers = [byte for byte in CLOSERS if bias[byte]]
            reply.append(rng.choice(closers if closers and rng.random() < 0.4 else allowed))
            assert matcher.consume_token(reply[-1])
        return None

    def walks(constraint, n=30):
        rng = random.Random(0)
        start = LLMatcher(tokenizer, constraint.grammar, log_level=0)
        replies = [walk(start.deep_copy(), rng) for _ in range(n)]
        finished = [reply for reply in replies if reply is not None]
        assert len(finished) > n / 2
        return finished

    return walks
