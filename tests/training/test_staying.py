import pytest
import subwords
import torch
from helpers import load, task

from etude.core.attempt import Attempt, Group, Outcome, Verdict
from etude.training.batch import TrainBatch
from etude.training.credit.staying import with_allowed_mass
from etude.training.losses.clipped import Clipped
from etude.training.seams import Method


@pytest.mark.slow
def test_the_term_is_the_log_of_the_allowed_mass(tmp_path):
    local = load(subwords.save(tmp_path))
    (made,) = subwords.sample(local, subwords.Constraint("start: /[0-9]/"))
    local.forget()
    group = Group(task(), (Attempt(made.text, (made,)),), (Verdict(1, Outcome.RIGHT),))
    method = with_allowed_mass(Method(lambda _: [], Clipped(0.2, 0.2)), tasks=1)
    TrainBatch(local, method.credit([group]), method.loss, 1.0, lengths=[1]).run()
    norm = local.runner.model.model.norm.weight
    found, norm.grad = norm.grad, None

    # Any digit may come first, and then only the end.
    digits = [local.chat.encode_reply(str(digit))[0] for digit in range(10)]
    stock = type(local.runner.model).from_pretrained(tmp_path)
    logprobs = stock(torch.tensor([made.prompt_ids + made.ids[:1]])).logits[0].log_softmax(-1)
    (-logprobs[-2, digits].logsumexp(0) - logprobs[-1, made.ids[1]]).backward()
    torch.testing.assert_close(found, stock.model.norm.weight.grad, atol=1e-4, rtol=1e-3)
