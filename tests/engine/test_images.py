"""Images on the prefix tree, beside the stock pass with pixels."""

import asyncio
import gc
from dataclasses import replace

import pytest
import tiny_vision
import torch
import transformers
from tiny_vision import IMAGE, as_bytes, picture

from etude.core.errors import InputError
from etude.core.images import Image
from etude.core.messages import Message, Text, images_in
from etude.core.sampling import Request, Sampling, TokenSequence
from etude.engine.forward.fast_paths import FastPath
from etude.engine.forward.runners import build_runner
from etude.engine.forward.tree import count_nodes
from etude.engine.memory.options import ComputeOptions
from etude.engine.model import LocalModel
from etude.engine.sampler import LocalSampler
from etude.engine.vision import families, feature_cache, tokens
from etude.engine.vision.whole_model import text_paths
from etude.engine.weights.loading import Lora
from etude.engine.worker import compute

pytestmark = pytest.mark.slow
SIZE = 32
A, B = (Image.of(as_bytes(picture(seed, size))) for seed, size in ((0, (24, 16)), (1, (16, 32))))
LIKE_A = Image.of(as_bytes(picture(2, A.size)))
SYSTEM = Message.of("system", "Be brief.")
CHATS = [
    (SYSTEM, Message("user", (A, Text("What is it?")))),
    (SYSTEM, Message("user", (A, Text("Where?")))),
    (SYSTEM, Message("user", (LIKE_A, Text("What is it?")))),
    (SYSTEM, Message("user", (Text("Is"), B, Text("like"), A, Text("?")))),
    (SYSTEM, Message.of("user", "No image.")),
]


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "cache_home", lambda: tmp_path / "cache")


@pytest.fixture(scope="module", params=tiny_vision.CONFIGS)
def folder(request, tmp_path_factory):
    return tiny_vision.save(tmp_path_factory.mktemp(request.param), request.param)


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    return tiny_vision.save(tmp_path_factory.mktemp("smol"))


def load(folder, lora=None, **options):
    options = ComputeOptions("cpu", "float32", learns=True, learns_all=not lora, **options)
    model = LocalModel(folder, options, lora=lora, image_size=SIZE)
    model.check_images()
    return model


def stock(folder):
    own_class = transformers.AutoModelForImageTextToText
    return own_class.from_pretrained(folder, attn_implementation="eager").eval()


def stock_logprobs(whole, model, messages, reply):
    """With the pixels of the image processor itself, all in one call."""
    ids = torch.tensor([model.chat.tokenize(model.chat.render(messages)) + reply])
    inputs, family = {}, model.images.family
    if images := [image.pixels() for image in images_in(messages)]:
        nested = [images] if isinstance(family, families.SmolVlm) else images
        inputs = dict(family.image_processor(nested, return_tensors="pt", **family.sizing(SIZE)))
        inputs.pop("num_crops", None)
        kinds = {families.QwenVl: "mm_token_type_ids", families.Gemma3: "token_type_ids"}
        if name := kinds.get(type(family)):
            inputs[name] = (ids == IMAGE).long()
    whole.model.rope_deltas = None
    table = whole(input_ids=ids, **inputs).logits[0, -len(reply) - 1 : -1].log_softmax(-1)
    return table.gather(1, torch.tensor(reply)[:, None])[:, 0]


def sampled(model, chats, n=1, temperature=0.0):
    async def ask():
        sampler, sampling = LocalSampler(model), Sampling(6, 6, temperature)
        return await asyncio.gather(*(sampler.sample(Request(c, sampling, n=n)) for c in chats))

    return [made for group in asyncio.run(ask()) for made in group]


def assert_equals_stock(folder, model, runner, chats, sequences):
    whole = stock(folder)
    replies = [each.ids[each.targets[0] :] for each in sequences]
    expected = torch.cat(
        [stock_logprobs(whole, model, *pair) for pair in zip(chats, replies, strict=True)]
    )
    found = runner(sequences, 1.0).logprobs
    torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)
    expected.sum().backward()
    found.sum().backward()
    own = dict(runner.model.named_parameters(remove_duplicate=False))
    for path, alone in text_paths(whole).items():
        wanted = whole.get_parameter(path).grad
        torch.testing.assert_close(own[alone].grad, wanted, atol=1e-3, rtol=1e-3, msg=path)
    return expected.detach()


@pytest.mark.parametrize("way", ["as chosen", "torch", "recomputing"])
def test_logprobs_and_gradients_equal_the_stock_pass(folder, way):
    model = load(folder)
    runner, plan = model.runner, model.plan
    assert runner.shares_prefixes
    if way == "torch":
        runner = build_runner(runner.model, plan, frozenset({FastPath.TREE}), "eager")
    if way == "recomputing":
        runner.plan = replace(plan, batch_tokens=1)
    reply = model.chat.encode_reply("A cat")
    sequences = [TokenSequence.of_reply(model.chat.encode(chat), reply) for chat in CHATS]
    expected = assert_equals_stock(folder, model, runner, CHATS, sequences).view(len(CHATS), -1)
    assert (expected[0] - expected[2]).abs().max() > 0.02  # So the image matters.


def test_a_rollout_is_sampled_and_learned_from_as_in_the_stock_pass(folder):
    model = load(folder, reuses_activations=True)
    model.begin_rollout(keeps_activations=True)
    made = sampled(model, CHATS, n=2, temperature=1.0)
    model.end_rollout()
    # The stock pass fails on a reply that has the placeholder, which a random model may draw.
    chats = [CHATS[place // 2] for place, each in enumerate(made) if IMAGE not in each.ids]
    made = [each for each in made if IMAGE not in each.ids]
    assert set(chats) == set(CHATS)
    expected = assert_equals_stock(folder, model, model.runner, chats, [m.sequence for m in made])
    drawn = torch.tensor([logprob for each in made for logprob in each.logprobs])
    assert (drawn - expected).abs().max() < 0.2  # They were drawn without the end token.


@pytest.mark.parametrize("batch_tokens", [None, 1, 3])
def test_greedy_replies_do_not_depend_on_the_cache_or_on_chunks(folder, batch_tokens):
    model, whole = load(folder, batch_tokens=batch_tokens), stock(folder)
    for chat in (*CHATS, CHATS[0]):
        (made,) = sampled(model, [chat])
        with torch.no_grad():
            expected = stock_logprobs(whole, model, chat, made.ids)
        sampler, request = LocalSampler(model), Request(chat, Sampling(6, 6, 0.0), logprobs=0)
        (again,) = asyncio.run(sampler.sample(request))
        found = torch.tensor([token.logprob for token in again.tokens])
        assert again.ids == made.ids
        torch.testing.assert_close(found, expected, atol=2e-4, rtol=0)


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl"])
def test_the_plain_path(tmp_path, family):
    folder = tiny_vision.save(tmp_path / "model", family)
    model = load(folder)
    paths = frozenset({FastPath.CACHE, FastPath.HEAD})
    runner = build_runner(model.runner.model, model.plan, paths, "eager")
    prompts, reply = [model.chat.encode(chat) for chat in CHATS], model.chat.encode_reply("A")
    sequences = [TokenSequence.of_reply(prompt, reply) for prompt in prompts]
    expected = assert_equals_stock(folder, model, runner, CHATS, sequences).view(len(CHATS), -1)
    with torch.no_grad():
        runner.rows.join(prompts * 2, [2] * 10, 1000)
        second = runner.rows.advance([reply[:1]] * 10).log_softmax(-1)[:, reply[1]]
    torch.testing.assert_close(second, expected[:, 1].repeat(2), atol=2e-4, rtol=0)


@pytest.mark.parametrize("size", [16, 32])
def test_the_prompt_is_that_of_smolvlms_own_processor(smol, size):
    model = LocalModel(smol, ComputeOptions("cpu", "float32"), image_size=size)
    processor = transformers.AutoProcessor.from_pretrained(smol)
    text = "<s>s:Be brief.<end><s>u:Is<image>like<image>?<end><s>a:"
    sizing = {"size": {"longest_edge": size}, "do_image_splitting": size > 16}
    expected = processor(text=text, images=[B.pixels(), A.pixels()], **sizing)["input_ids"][0]
    assert [IMAGE if i < 0 else i for i in model.chat.encode(CHATS[3])] == expected


def test_the_worked_example_of_nodes():
    def prompt(name, question):
        return (*range(5), *tokens.ids_of(tokens.Span(name, 64, torch.empty)), *[question] * 10)

    assert count_nodes([prompt("a", 1), prompt("a", 2)]) == 89
    assert count_nodes([prompt("a", 1), prompt("b", 2)]) == 153
    assert tokens.Span("a", 6, torch.empty, columns=3).lag == 9 - 6


def test_the_tower_runs_once_for_each_image_even_across_runs(smol, monkeypatch):
    model = load(smol)
    before = model.images.passes
    sampled(model, CHATS[:2], n=8, temperature=1.0)
    model.weights_changed(1)
    sampled(model, CHATS[:1], n=8, temperature=1.0)
    assert model.images.passes == before + 1
    model.images.features(B, keeps=True)

    later = load(smol)
    assert torch.equal(later.images.features(B), model.images.features(B))
    assert later.images.passes == 0
    later.images.features(A)  # Sampling left nothing on the disk.
    later.images.size = 16
    later.images.features(B)
    assert later.images.passes == 2


def test_the_disk_cache_is_bounded_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setattr(feature_cache, "DISK_BYTES", 20_000)
    cache = feature_cache.FeatureCache()
    for number in range(20):
        cache.write(f"n{number}", torch.full((1000,), float(number)))
    files = list((tmp_path / "cache").glob("*/*"))
    assert 10_000 < sum(path.stat().st_size for path in files) <= 20_000
    assert cache.get("n0") is None and cache.get("n19")[0] == 19
    next(path for path in files if path.stem == "n18").write_bytes(b"cut")
    assert cache.get("n18") is None


def test_an_answered_image_is_let_go(smol):
    model, image = load(smol), Image.of(as_bytes(picture(9)))
    gc.collect()
    before = len(tokens._spans)
    sampled(model, [(Message("user", (image,)),)])
    asyncio.run(compute(gc.collect))  # By then the engine's thread has dropped its last result.
    assert len(tokens._spans) == before and model.runner.rows.cache.size > 0


def test_a_typed_placeholder_stays_text(smol):
    model = load(smol)
    plain = model.chat.encode((Message("user", (A, Text("What?"))),))
    typed = model.chat.encode((Message("user", (A, Text("What is <image>?"))),))
    assert IMAGE not in typed and [i for i in typed if i < 0] == [i for i in plain if i < 0]


@pytest.mark.parametrize(("family", "fault"), [("gemma3", "is_two_way"), ("qwen3_vl", "axes")])
def test_the_self_check_refuses_a_wrong_reading(tmp_path, monkeypatch, family, fault):
    monkeypatch.setattr(families.FAMILIES[family], fault, ())
    with pytest.raises(InputError, match="differ from the stock ones"):
        load(tiny_vision.save(tmp_path / "model", family))


@pytest.mark.parametrize("lora", [None, Lora(2, 4, (), 0)])
def test_the_saved_model_is_whole(folder, tmp_path, lora):
    model = load(folder, lora)
    with torch.no_grad():
        for weight in model.trainable().values():
            weight += 0.05 * torch.randn_like(weight)
    reply = model.chat.encode_reply("A cat")
    sequence = TokenSequence.of_reply(model.chat.encode(CHATS[3]), reply)
    (trained,) = model.logprobs([sequence])
    model.save(saved := tmp_path / "saved", model.master_weights())
    with torch.no_grad():
        found = stock_logprobs(stock(saved), model, CHATS[3], reply).sum()
    assert float(found) == pytest.approx(trained, abs=1e-3)
    again = load(str(saved))
    sequence = TokenSequence.of_reply(again.chat.encode(CHATS[3]), reply)
    assert again.logprobs([sequence]) == [pytest.approx(trained, abs=1e-3)]
