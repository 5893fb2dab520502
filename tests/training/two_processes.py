"""Run by torchrun with two processes: their gradients against one's, and whole runs."""

import asyncio
import json
import os
import sys
import threading
from pathlib import Path

import subwords
import tiny
import torch
from helpers import COLOURS, Recorder, load, noisy, teach, train
from test_learner import examples

from etude.core.messages import Message
from etude.engine.worker import compute
from etude.jobs.train.launch import link_to_workers, on_first_process
from etude.training.batch import TrainBatch
from etude.training.distributed.learner import DistributedLearner, DistributedSampler
from etude.training.distributed.optimisers import Replica
from etude.training.distributed.waves import Waves
from etude.training.distributed.worker import RankWorker
from etude.training.losses.clipped import Clipped
from etude.training.losses.preference import Simpo
from etude.training.optimiser import Optimiser
from etude.training.seams import Example

EVERY = examples()
CASES = {
    "both": (EVERY, Clipped()),
    "one has no signal": ([*EVERY[:3], *(Example(e.sequence, 0.0) for e in EVERY[3:5])], Clipped()),
    "kl": (EVERY, Clipped(kl=0.1, per_attempt=True)),
    "pairs": ([Example(EVERY[i].sequence, 1.0) for i in (0, 1, 3, 4, 1, 2)], Simpo()),
}
OPTIONS = {"max_grad_norm": 0, "weight_decay": 0}
PAIRS = [{"prompt": f"Say {i}", "chosen": "yes", "rejected": "no"} for i in range(8)]


def summed(worker):
    if isinstance(optimiser := worker.optimiser, Replica):
        optimiser.add_up()
        found = {name: weight.grad for name, weight in worker.model.trainable().items()}
        optimiser.discard_gradients()
    else:
        found = {name: shard.grad.full_tensor() for name, shard in optimiser.shards.items()}
        optimiser.runner.zero_grad()
    return found


RankWorker.summed = summed


async def difference(learner, alone, given, loss):
    """The largest difference from one process's gradient, as a share of the largest gradient."""
    Optimiser(alone, **OPTIONS)
    await TrainBatch(alone, given, loss, 0.8).backward()
    await learner.batch(given, loss, 0.8).backward()
    theirs = (await compute(learner.call_all, "summed"))[0]
    own = {name: weight.grad for name, weight in alone.trainable().items()}
    worst = max(float((theirs[n] - own[n]).abs().max()) for n in own)
    return worst / max(float(g.abs().max()) for g in own.values())


async def errors(folder, sharded, **options):
    learner = await compute(
        DistributedLearner,
        Waves(link_to_workers()),
        load(folder, batch_tokens=12, sharded=sharded),
        OPTIONS | options,
    )
    return {name: await difference(learner, load(folder), *case) for name, case in CASES.items()}


async def constrained_errors(folder, sharded, **options):
    """The same share for constrained replies that both processes sampled, and how far their
    log-probabilities are from the first's. Only the first has found out that the model thinks."""
    local, alone = load(folder, sharded=sharded), load(folder)
    local.chat.thinks = alone.chat.thinks = True
    learner = await compute(DistributedLearner, Waves(link_to_workers()), local, OPTIONS | options)
    asked = [
        subwords.request(each, tokens=12, n=3, messages=(Message.of("user", text),))
        for each, text in ((subwords.LABELS, "Hue?"), (subwords.DIGITS, "Sum?"))
    ]
    first, second = await asyncio.gather(*map(DistributedSampler(learner).sample, asked))
    replies = first + second
    given = [Example(made.sequence, place - 2.5) for place, made in enumerate(replies)]
    gaps = zip(alone.logprobs([e.sequence for e in given]), replies, strict=True)
    gap = max(abs(learned - sum(made.logprobs)) for learned, made in gaps)
    return gap, await difference(learner, alone, given, Clipped(kl=0.1))


RANKED_CHECKER = """
import os, zlib

def check(reply, task):
    if os.environ["RANK"] == "1" and task.prompt == "Say 0":
        raise FileNotFoundError("only the first host has it")
    with open("checked-by-" + os.environ["RANK"], "a") as log:
        print(task.prompt, file=log)
    return zlib.crc32(reply.encode()) / 2**32
"""


def ranked(completions, trainer_state, **_):
    with Path(f"function-in-{os.environ['RANK']}").open("a") as log:
        print(trainer_state.global_step, len(completions), file=log)
    return [noisy(each, None) for each in completions]


def check_on_both(model, common):
    Path("ranked.py").write_text(RANKED_CHECKER)
    train(model, out="by-file", checker="ranked.py:check", prompts_per_step=6, **common)
    train(model, out="by-function", checker=ranked, **common)
    lock, told = threading.Lock(), Recorder()
    train(model, out="locked", checker=lambda r, t: lock and noisy(r, t), progress=told, **common)
    Path("told.json").write_text(json.dumps(told.lines))


def everything():
    model, found = sys.argv[1], {}
    for family in ("llama", "granitemoe", "lfm2", "falcon_h1"):
        folder = tiny.save(Path(family).absolute(), family)
        for sharded in (False, True):
            found[f"{family} {sharded}"] = asyncio.run(errors(folder, sharded))
    for family in ("llama", "granitemoe", "lfm2", "falcon_h1", "gemma3_text"):
        folder = tiny.save(Path(f"{family}-ring").absolute(), family)
        found[f"{family} ring"] = asyncio.run(errors(folder, True, has_ring=True))
    Path("errors.json").write_text(json.dumps(found))
    folder = subwords.save(Path("subwords").absolute())
    constrained = [asyncio.run(constrained_errors(folder, sharded)) for sharded in (False, True)]
    constrained.append(asyncio.run(constrained_errors(folder, True, has_ring=True)))
    Path("constrained.json").write_text(json.dumps(constrained))
    common = {"schedule": "constant", "steps": 2, "lr": 1e-3}
    for shard in (False, True):
        train(model, out=f"run-{shard}", shard=shard, checkpoint_folder="elsewhere", **common)
        train(model, out=f"from-one-{shard}", shard=shard, resume=True, **common | {"steps": 3})
    ring = {"shard": True, "vocabulary_ring": True}
    train(model, out="ring", **ring, **common | {"steps": 1})
    train(model, out="ring", resume=True, **ring, **common)
    train(model, out="half-ring", dtype="bfloat16", updates_per_batch=2, **ring, **common)
    check_on_both(model, common)
    train(model, out="half", shard=True, dtype="bfloat16", updates_per_batch=2, **common)
    train(model, out="critic", method="ppo", lora=2, validation=2, eval_every=1, **common)
    train(model, out="own", method=f"{Path(__file__).parents[2]}/examples/own_method.py:rare_wins")
    teach("distill", model, COLOURS, out="taught", shard=True, steps=4, holdout=4)
    teach("prefer", model, PAIRS, out="preferred", steps=2, holdout=0)


if __name__ == "__main__":
    torch.set_num_threads(1)
    on_first_process(everything)
