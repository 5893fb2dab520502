"""How replies are written for a template, where they end, and whether a model thinks."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path

import openai
import pytest
import tiny
import torch
import transformers
from helpers import load
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import etude
from etude.core.messages import Message, Text, ToolCall, ToolSpec, as_dicts
from etude.core.sampling import Finish, Request, Sampling
from etude.engine.sampler import LocalSampler
from etude.engine.scheduling import scheduler
from etude.engine.scheduling.drawing import DrawnToken
from etude.engine.templates.call_formats import PLAIN
from etude.engine.templates.chat import Chat
from etude.exporting.stops import run_on_stops
from etude.store.run import RunFolder

RUN_ON = "The answer is 45.\n\nProblem: What is 5 times 6?\nThe answer is 30.\n"
QUESTION = (Message.of("user", "What is 5 times 9?"),)
THOUGHT = Message("assistant", (Text("9"),), reasoning="Halve it.")
CHANNELS = (
    "{% for m in messages %}<s>{{ m.role }}"
    "{% if '<|channel|>' in m.content %}{{ raise_exception('Use the thinking field') }}{% endif %}"
    "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|>{% endif %}"
    "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}<end>{% endfor %}"
    "{{ '<s>assistant' if add_generation_prompt }}"
)


def chat_with(template, added=()):
    tokenizer = tiny.tokenizer(template)
    tokenizer.add_tokens(list(added), special_tokens=True)
    return Chat(tokenizer, transformers.GenerationConfig(), {})


@pytest.fixture
def says(monkeypatch):
    """Makes every model repeat a text, and returns the list of the tokens that were drawn."""

    def script(text):
        ids, drawn = tiny.tokenizer().encode(text), []

        def draw(logits, jobs, stop_ids):
            tokens = [ids[len(job.ids) % len(ids)] for job in jobs]
            drawn.extend(tokens)
            return [DrawnToken(token, -1.0) for token in tokens]

        monkeypatch.setattr(scheduler, "draw", draw)
        monkeypatch.setattr(scheduler, "draw_with_kernel", draw)
        return drawn

    return script


def reply_to(local, request):
    return asyncio.run(LocalSampler(local).sample(request))[0]


def test_a_run_on_ends_the_reply_as_finished(model, says):
    drawn, local = says(RUN_ON), load(model)
    made = reply_to(local, Request(QUESTION, Sampling(200), logprobs=0, until_run_on=True))
    assert (made.text, made.finish) == ("The answer is 45.", Finish.STOP)
    assert made.ids == tuple(drawn[: len(made.text)])
    assert len(made.logprobs) == len(made.tokens) == len(made.ids)
    assert made.usage.completion == len(drawn) == RUN_ON.index("?") + 2


def test_a_reply_that_is_cut_off_inside_its_run_on_has_finished(model, says):
    says(RUN_ON)
    made = reply_to(load(model), Request(QUESTION, Sampling(44), until_run_on=True))
    assert (made.text, made.finish) == ("The answer is 45.", Finish.STOP)


@pytest.mark.parametrize("least", [100, 200])
def test_min_tokens_come_before_a_run_on(model, says, least):
    says(RUN_ON)
    made = reply_to(load(model), Request(QUESTION, Sampling(200, least), until_run_on=True))
    assert (len(made.ids), made.text) == (least, "The answer is 45.")


def test_a_reply_is_whole_unless_its_request_says_otherwise(model, says):
    says(RUN_ON + "<end>")
    assert reply_to(load(model), Request(QUESTION, Sampling(200))).text == RUN_ON


def test_only_a_checker_that_ignores_a_run_on_stops_it(model, says):
    options = {"model": model, "max_tokens": 150, "device": "cpu", "progress": False}
    says(RUN_ON)
    tasks = [{"prompt": QUESTION[0].text, "answer": "45"}]
    assert etude.eval(tasks, checker="number", out="number", **options).accuracy == 1
    says(RUN_ON + "<end>")
    tasks = [{"prompt": "Write two sums.", "answer": RUN_ON}]
    assert etude.eval(tasks, checker="regex:is 30", out="regex", **options).accuracy == 1
    assert etude.eval(tasks, checker="exact", out="exact", **options).accuracy == 1


@pytest.mark.parametrize(
    ("reply", "thinks", "most_tokens"),
    [
        ("<think>\nWell", True, 9),
        ("\n<seed:think>Well", True, 14),
        ("<think>\n\n</think>\n\n391", False, 20),
        ("391<end>", False, 1),
        ("<b>391</b>", False, 2),
    ],
)
def test_thinking_that_the_template_does_not_show_is_found(model, says, reply, thinks, most_tokens):
    drawn, local = says(reply), load(model)
    local.find_thinking()
    assert local.chat.thinks == thinks
    assert 0 < len(drawn) <= most_tokens


def test_finding_thinking_changes_nothing_that_is_sampled_later(model):
    request = Request(QUESTION, Sampling(12), seed=3)
    asked, fresh = load(model), load(model)
    state = torch.get_rng_state()
    asked.find_thinking()
    assert torch.get_rng_state().equal(state)
    assert reply_to(asked, request) == reply_to(fresh, request)


@pytest.mark.slow
def test_a_model_that_thinks_unannounced_is_not_taught_bare_answers(model, says):
    says("<think>Hm</think>red<end>")
    tasks = [{"prompt": f"Say {i}", "answer": ["red", "blue"][i % 2]} for i in range(4)]
    options = {"steps": 1, "prompts_per_step": 1, "samples": 2, "holdout": 0, "audit": False}
    etude.train(tasks, model=model, out="run", device="cpu", progress=False, **options)
    settings = RunFolder("run").record().settings
    assert (settings["max_tokens"], settings["learn_from_reference"]) == (2048, False)


@pytest.mark.parametrize(
    ("shown", "written"),
    [
        ("{{ 'R:' ~ m.reasoning_content ~ ', ' if m.reasoning_content }}", "R:Halve it., 9"),
        ("{{ '[THINK]' ~ m.reasoning ~ '[/THINK]' if m.reasoning }}", "[THINK]Halve it.[/THINK]9"),
        ("{# </seed:think> #}", "<seed:think>\nHalve it.\n</seed:think>\n\n9"),
        ("", "<think>\nHalve it.\n</think>\n\n9"),
    ],
)
def test_reasoning_is_written_in_the_templates_own_way(shown, written):
    chat = chat_with(tiny.TEMPLATE.replace("{{ m.content }}", shown + "{{ m.content }}"))
    assert chat.written(THOUGHT) == written


@pytest.mark.parametrize("tag", ["think", "thought", "seed:think"])
def test_thinking_that_the_prompt_opens_is_not_opened_again(tag):
    chat = chat_with(tiny.TEMPLATE + f"{{{{ '<{tag}>' if add_generation_prompt }}}}")
    ids = chat.encode_reply(chat.written(THOUGHT))
    assert chat.text(ids) == f"Halve it.\n</{tag}>\n\n9<end>"
    assert chat.decode(ids).startswith(f"<{tag}>Halve")
    assert chat.text(chat.encode_reply("  9")) == f"\n</{tag}>\n\n  9<end>"


def test_channels_survive_decoding_and_stay_out_of_the_next_prompt():
    chat = chat_with(CHANNELS, ["<|channel|>", "<|message|>", "<|end|>"])
    assert chat.thinks
    assert chat.decode(chat.encode_reply("9")) == "<|channel|>final<|message|>9"
    ids = chat.encode_reply(chat.written(THOUGHT))
    assert chat.decode(ids).startswith("<|channel|>analysis<|message|>Halve it.<|end|>")
    later = chat.render((*QUESTION, replace(THOUGHT, ids=ids), *QUESTION))
    assert "<s>assistant<|channel|>final<|message|>9<end>" in later


def test_calls_are_read_outside_any_familys_thinking():
    chat, tools = chat_with(tiny.TEMPLATE), [ToolSpec("say", "Says.", {})]
    call = PLAIN.write(ToolCall("say", '{"text": "So <thinking>a</thinking>"}'))
    assert not chat.read_calls(f"<|channel>thought\n{call}", tools)[1]
    assert not chat.read_calls(f"<thinking>{call}</thinking>No.", tools)[1]
    (read,) = chat.read_calls(f"[THINK]Hm[/THINK]{call}", tools)[1]
    assert read.values() == {"text": "So <thinking>a</thinking>"}


def test_indentation_survives_a_tokenizer_that_drops_a_first_space():
    vocabulary = {piece: i for i, piece in enumerate(["<unk>", "<end>", "▁", "y"])}
    core = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    core.decoder = decoders.Metaspace(prepend_scheme="first")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>")
    chat = Chat(tokenizer, transformers.GenerationConfig(), {})
    assert [chat.decode(chat.encode_reply(text)) for text in ("y", "    y")] == ["y", "    y"]


@pytest.mark.slow
def test_a_run_gives_the_measured_reply_when_served_and_its_export_names_stops(model, says):
    says(RUN_ON)
    tasks = [{"prompt": f"What is 5 times 9{'?' * n}", "answer": "45"} for n in range(1, 4)]
    options = {"max_tokens": 150, "device": "cpu", "progress": False}
    test = [{"prompt": "Multiply nine by five.", "answer": "45"}]
    etude.train(tasks, model=model, test=test, out="run", steps=1, checker="number", **options)
    with etude.serve("run", port=0, background=True, progress=False) as server:
        client = openai.OpenAI(base_url=server.url, api_key="none")
        ask = partial(client.chat.completions.create, model="run", messages=as_dicts(QUESTION))
        whole = ask().choices[0]
        streamed = "".join(chunk.choices[0].delta.content or "" for chunk in ask(stream=True))
    assert (whole.message.content, whole.finish_reason) == ("The answer is 45.", "stop")
    assert streamed == "The answer is 45."
    etude.predict("run", [{"prompt": QUESTION[0].text}], out="replies.jsonl", progress=False)
    assert "answer is 30" not in Path("replies.jsonl").read_text()
    etude.export("run", out="exported")
    assert '"Problem:"' in Path("exported/README.md").read_text()


def test_a_stop_text_that_would_cut_a_measured_reply_is_left_out():
    stops = run_on_stops(["45", "Problem: 5 * 9?\nThe answer is 45."])
    assert "Question:" in stops and "Problem:" not in stops
    assert run_on_stops([]) == []
