"""Against a stand-in with vLLM's routes, which samples from the weights that it is sent."""

import asyncio
import json
import math
import threading
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, HTTPServer

import peft
import pytest
import torch
import transformers
from helpers import load, train
from subwords import LABELS, request

import etude
from etude.core.sampling import TokenSequence
from etude.training.batch import TrainBatch
from etude.training.losses.clipped import Clipped
from etude.training.optimiser import Optimiser
from etude.training.seams import Example
from etude.training.vllm import VllmSampler

pytest.importorskip("httpx")


class StandIn(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply({"data": [{"id": "base"}]})

    def do_POST(self):
        body, own = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        own.routes.append(self.path)
        own.last_body = body
        read = transformers.AutoModelForCausalLM.from_pretrained
        if self.path == "/collective_rpc" and not own.is_stale:
            own.model = read(body["kwargs"]["weights_path"])
        elif self.path == "/v1/load_lora_adapter":
            own.model = peft.PeftModel.from_pretrained(read(own.base), body["lora_path"])
        self.reply(self.complete(body) if self.path == "/v1/completions" else {"success": True})

    @torch.no_grad()
    def complete(self, body):
        rng, ids, logprobs = torch.Generator().manual_seed(body["seed"]), [], []
        while len(ids) < body["max_tokens"] and not set(ids) & set(body["stop_token_ids"]):
            logits = self.server.model(torch.tensor([body["prompt"] + ids])).logits[0, -1]
            table = (logits / body["temperature"]).log_softmax(-1)
            ids.append(int(torch.multinomial(table.exp(), 1, generator=rng)))
            logprobs.append(float(table[ids[-1]]))
        reason = "stop" if ids[-1] in body["stop_token_ids"] else "length"
        return {
            "choices": [
                {
                    "token_ids": ids,
                    "finish_reason": reason,
                    "logprobs": {"token_logprobs": logprobs},
                }
            ]
        }

    def reply(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def vllm(model):
    server = type("Server", (HTTPServer,), {"request_queue_size": 64})(("127.0.0.1", 0), StandIn)
    server.base, server.routes, server.is_stale = model, [], False
    server.model = transformers.AutoModelForCausalLM.from_pretrained(model)
    server.url = f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


@pytest.mark.slow
@pytest.mark.parametrize("lora, route", [(0, "/collective_rpc"), (4, "/v1/load_lora_adapter")])
def test_it_samples_from_the_latest_weights(model, vllm, lora, route):
    result = train(model, vllm_url=vllm.url, lora=lora, temperature=0.8)
    assert vllm.routes.count(route) == 3 and vllm.routes.count("/v1/completions") == 24
    assert all(step.measures["sampler_gap"] < 1e-4 for step in result.steps)
    assert not (result.run / "checkpoints/vllm").exists()


@pytest.mark.slow
def test_stale_weights_show_in_the_gap(model, vllm):
    vllm.is_stale = True
    first, *_, last = (result := train(model, vllm_url=vllm.url)).steps
    assert any("far from the learner's" in warning for warning in result.warnings)
    assert first.measures["sampler_gap"] < 1e-4 < 0.05 < last.measures["sampler_gap"]


def test_a_server_without_the_routes_is_refused_at_the_start(model, endpoint):
    endpoint.answer = lambda body: (404, {})
    with pytest.raises(etude.InputError, match="reset_prefix_cache with 404"):
        train(model, vllm_url=endpoint.url)


def test_a_constraint_goes_to_the_server_unless_it_cannot_follow_it(model, vllm, tmp_path):
    local = load(model)

    async def ask(**fields):
        async with aclosing(VllmSampler(vllm.url, local, tmp_path / "weights")) as sampler:
            return (await sampler.sample(request(LABELS, tokens=9, least=2, **fields)))[0]

    assert asyncio.run(ask()).sequence.constraint == LABELS
    assert vllm.last_body["structured_outputs"] == {"grammar": LABELS.grammar}
    assert vllm.last_body["min_tokens"] == 0
    assert asyncio.run(ask(prefill=local.chat.encode_text("r"))).text == "red"
    assert vllm.routes.count("/v1/completions") == 1
    local.chat.thinks = True
    with pytest.raises(etude.InputError, match="--no-constrain"):
        asyncio.run(ask())


def test_the_correction_is_the_capped_ratio(model):
    """Ratios of 1, 3 and 1/2 weigh 1, 2 and 1/2."""
    sequence = TokenSequence.of_reply((1, 9), (5, 6, 7))

    def gradient(make):
        Optimiser(local := load(model), max_grad_norm=0, weight_decay=0)
        own = local.runner([sequence], 1.0).logprobs.tolist()
        asyncio.run(TrainBatch(local, [make(own)], Clipped(), 1).backward())
        return torch.cat([weight.grad.flatten() for weight in local.trainable().values()])

    def corrected(own):
        drawn = tuple(p - math.log(ratio) for p, ratio in zip(own, (1, 3, 0.5), strict=True))
        return Example(sequence, 1.0, drawn=drawn)

    torch.testing.assert_close(
        gradient(corrected), gradient(lambda _: Example(sequence, (1.0, 2.0, 0.5)))
    )
