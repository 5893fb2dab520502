"""Sampling under a constraint, against a masked loop on transformers' own forward pass."""

import json
import random
import re

import jsonschema
import llguidance
import llguidance.hf
import pytest
import subwords
import tiny
import torch
import transformers
from helpers import load
from subwords import (
    DIGITS,
    HARMONY,
    LABELS,
    OBJECT,
    QUESTION,
    SCHEMA,
    TAGS,
    THINKS,
    request,
    sample,
    together,
)
from tokenizers import decoders

from etude.core.constraint import Constraint, ConstraintFailed
from etude.core.errors import InputError
from etude.core.messages import Message
from etude.core.sampling import Finish, Sampling, TokenSequence
from etude.core.thinking import without_thinking
from etude.engine.constrained import matcher
from etude.engine.cpu.decoding import KernelBackend
from etude.engine.forward import head
from etude.engine.forward.cascade import CascadeBackend
from etude.engine.scheduling.drawing import SequenceState

COLOURS = {"red", "green", "grey", "green tea"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return subwords.save(tmp_path_factory.mktemp("subwords"))


@pytest.fixture(scope="module")
def local(folder):
    return load(folder)


class Naive:
    """One stock pass and one of llguidance's own masks for each token."""

    def __init__(self, folder):
        # In transformers 5.17, the default attention leaves out a soft cap.
        self.model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, attn_implementation="eager"
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        width, stops = self.model.config.vocab_size, [tiny.END, tiny.STOP]
        self.tokenizer = llguidance.hf.from_tokenizer(tokenizer, width, stops)

    def table(self, constraint, prompt, reply, temperature=1.0):
        """The log-probabilities of the token after `reply`."""
        logits = self.model(torch.tensor([[*prompt, *reply]])).logits[0, -1] / temperature
        if constraint is None:
            return logits.log_softmax(0)
        state = llguidance.LLMatcher(self.tokenizer, constraint.grammar)
        assert state.consume_tokens(list(reply))
        allowed = torch.tensor(list(state.compute_logit_bias()))[: len(logits)] > 0
        if allowed.nonzero().flatten().tolist() == [tiny.END, tiny.STOP]:
            allowed[tiny.STOP] = False
        return logits.masked_fill(~allowed, -1e9).log_softmax(0)

    def tables(self, made, temperature):
        replies = (made.ids[:size] for size in range(len(made.ids)))
        return torch.stack(
            [self.table(made.constraint, made.prompt_ids, ids, temperature) for ids in replies]
        )

    def greedy(self, constraint, prompt):
        reply = []
        while not {tiny.END, tiny.STOP} & set(reply):
            reply.append(int(self.table(constraint, prompt, reply).argmax()))
        return tuple(reply)


@pytest.fixture
def passes(local):
    """The number of tokens in each pass."""
    local.forget()
    sizes = []
    embedding = local.runner.model.get_input_embeddings()
    with embedding.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel())):
        yield sizes


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt_oss", "lfm2", "falcon_h1"])
def test_greedy_replies_equal_those_of_a_naive_masked_loop(family, device, monkeypatch):
    for backend in (CascadeBackend, KernelBackend):
        monkeypatch.setattr(backend, "max_run", 5)  # Some forced runs take several passes.
    folder = subwords.save("m", family)
    local, naive = load(folder, device, decode_rows=3), Naive(folder)
    requests = [
        request(constraint, temperature=0, messages=(Message.of("user", text),))
        for text in ("Well?", "Well, then?")
        for constraint in (OBJECT, LABELS, DIGITS)
    ]
    for asked, (made,) in zip(requests, together(local, *requests), strict=True):
        assert made.ids == naive.greedy(asked.constraint, made.prompt_ids)


@pytest.mark.slow
def test_every_sampled_reply_conforms_or_is_cut_off(local):
    replies = sample(local, OBJECT, n=1000, tokens=51)
    assert {made.finish for made in replies} == {Finish.STOP, Finish.LENGTH}
    for made in replies:
        assert len(made.ids) == len(made.logprobs) <= 51
        assert all(
            len(tiny.SPECIAL) <= token < len(local.chat.tokenizer) for token in made.ids[:-1]
        )
        if made.finish is Finish.STOP:
            jsonschema.validate(json.loads(made.text), SCHEMA)


def test_any_stop_id_may_end_a_reply_and_the_turns_own_is_forced(local):
    replies = sample(local, DIGITS, n=100)
    assert {made.ids[-1] for made in replies if len(made.text) < 6} == {tiny.END, tiny.STOP}
    assert {made.ids[-1] for made in replies if len(made.text) == 6} == {tiny.END}


def test_min_tokens_put_off_the_end_only_while_something_else_may_follow(local):
    assert {len(made.text) for made in sample(local, DIGITS, n=40, least=5)} == {5, 6}
    replies = sample(local, LABELS, n=40, least=50)
    assert {(made.text, made.finish) for made in replies} == {
        (text, Finish.STOP) for text in COLOURS - {"green"}
    }


def test_forced_tokens_cost_no_pass(local, passes):
    grammar = Constraint('start: "first: " /[0-9]/ ", second: " /[0-9]/ ", and no more"')
    replies = sample(local, grammar, n=3)
    for made in replies:
        assert made.ids == local.chat.encode_reply(made.text)
        assert sum(logprob != 0 for logprob in made.logprobs) == 2
    assert passes == [len(made.prompt_ids) + len("first: "), 3 * len("0, second: ")]


def test_a_reply_that_is_all_forced_needs_no_model(local, passes):
    (made,) = sample(local, Constraint('start: "Oslo is grey"'))
    assert (made.ids, made.finish) == (local.chat.encode_reply("Oslo is grey"), Finish.STOP)
    (made,) = sample(local, Constraint('start: "Oslo is grey"'), tokens=3)
    assert (made.text, made.finish) == ("Oslo i", Finish.LENGTH)
    assert passes == []


def test_a_request_without_a_constraint_is_not_changed_by_its_neighbours(local):
    free = request(None, tokens=30, n=3)
    (alone,) = together(local, free)
    beside, _ = together(local, free, request(OBJECT, n=3))
    assert [made.ids for made in alone] == [made.ids for made in beside]


def test_a_stream_has_a_token_for_each_id_and_only_allowed_alternatives(local, folder):
    seen, naive = [], Naive(folder)
    (made,) = sample(local, OBJECT, logprobs=20, temperature=0.5, watch=lambda _, t: seen.append(t))
    assert tuple(seen) == made.tokens and "".join(token.text for token in seen) == made.text
    for token, table, drawn in zip(made.tokens, naive.tables(made, 1.0), made.ids, strict=True):
        allowed = int((table > -1e8).sum())
        best = table.topk(0 if allowed == 1 else min(20, allowed))
        assert token.top_ids == tuple(best.indices.tolist())
        assert [value for _, value in token.top] == pytest.approx(best.values.tolist(), abs=1e-4)
        assert token.logprob == pytest.approx(table[drawn].item(), abs=1e-4)


def test_a_stop_string_or_a_watch_ends_a_forced_run(local):
    (made,) = sample(local, OBJECT, stop=("of the",))
    assert made.text.endswith('"colour ') and made.finish is Finish.STOP
    (made,) = sample(local, OBJECT, watch=lambda _, token: token.text == "city")
    assert (made.text, made.finish) == ('{"city', Finish.HALTED)


def test_a_reply_goes_on_from_any_prefill(local):
    (whole,) = sample(local, OBJECT, temperature=0, logprobs=2)
    cuts = range(len(whole.ids) + 1)
    asked = [request(OBJECT, temperature=0, logprobs=2, prefill=whole.ids[:cut]) for cut in cuts]
    for cut, (made,) in zip(cuts, together(local, *asked), strict=True):
        assert (made.ids, made.finish) == (whole.ids, Finish.STOP)
        assert [t.top_ids for t in made.tokens] == [t.top_ids for t in whole.tokens[cut:]]


def test_a_reply_goes_on_after_the_cache_was_dropped(local):
    def job():
        prompt = local.chat.encode(QUESTION)
        return SequenceState(prompt, Sampling(80), random.Random(0), constraint=OBJECT)

    kept, dropped = job(), job()
    for each in (kept, dropped):
        local.scheduler.add(each)
        while local.scheduler.busy:
            local.scheduler.step()
            if each is dropped:
                local.forget()
    assert dropped.ids == kept.ids and dropped.finish is Finish.STOP


def test_a_constraint_has_no_run_on(local):
    text = "It is 45.\n\nProblem: What is 5 times 6?\nIt is 30.\n"
    (made,) = sample(local, Constraint(f"start: {json.dumps(text)}"), until_run_on=True)
    assert made.text == text


def test_the_name_of_a_special_token_stays_text_and_an_added_token_stays_whole():
    local = load(subwords.save("m", added=["<tool_call>"]))
    (made,) = sample(local, Constraint('start: "<tool_call>" /[ab]/ "<end><s>"'))
    assert re.fullmatch("<tool_call>[ab]<end><s>", made.text)
    assert made.ids[0] == local.chat.tokenizer.convert_tokens_to_ids("<tool_call>")
    assert min(made.ids[:-1]) >= len(tiny.SPECIAL)


def test_a_negated_pattern_allows_no_special_token(local):
    (made,) = sample(local, Constraint('start: ~/a*/ "."'), tokens=1, logprobs=1000)
    allowed = made.tokens[0].top_ids
    assert len(tiny.SPECIAL) == min(allowed) < max(allowed) < len(local.chat.tokenizer)


def test_sentencepiece_replies_begin_as_a_supervised_pass_teaches():
    local = load(subwords.save("m", kind=subwords.sentencepiece))
    assert {made.text for made in sample(local, LABELS, n=60)} == COLOURS
    (made,) = sample(local, Constraint('start: "red °C"'))
    assert made.ids == local.chat.encode_reply("red °C")
    jsonschema.validate(json.loads(sample(local, OBJECT)[0].text), SCHEMA)


def test_a_tokenizer_of_characters(model):
    assert {made.text for made in sample(load(model), LABELS, n=100)} == COLOURS


@pytest.mark.parametrize(
    ("options", "opened", "thought"),
    [
        ({}, True, "Is it {blue}?\n</think>\n\n"),
        ({"added": TAGS}, True, "Is it blue?</think>"),
        ({"special": TAGS}, True, "Is it <s> blue?</think>\n"),
        ({"template": THINKS}, False, "<think>\nIs it blue?\n</think>\n\n"),
        ({"template": THINKS, "added": TAGS}, False, "\n<think>Is it blue?</think>"),
        ({"template": THINKS, "special": TAGS}, False, "<think>Is it blue?</think>"),
        ({"template": THINKS, "kind": subwords.sentencepiece}, False, "<think>Blue?</think>"),
        (HARMONY, False, "<|channel|>analysis<|message|>Blue?<s>a<|channel|>final<|message|>"),
    ],
)
def test_a_model_thinks_freely_and_is_held_after_that(options, opened, thought, insists):
    local = load(subwords.save("m", **options), template_arguments={"think": opened})
    insists(local, thought + "blue<end>")
    (made,) = sample(local, LABELS)
    assert made.text.removeprefix(local.chat.opener).startswith(thought)
    assert without_thinking(made.text).strip() in COLOURS and made.finish is Finish.STOP
    taught = TokenSequence.of_reply(made.prompt_ids, local.chat.encode_reply("grey"), LABELS)
    assert -1e3 < local.logprobs([taught])[0] < 0  # It may also answer as it would be taught.


def test_a_reply_cannot_end_inside_its_thinking(folder, insists):
    local = load(folder, template_arguments={"think": True})
    insists(local, "Hm<end>")
    (made,) = sample(local, LABELS, tokens=8)
    assert made.text.startswith("<think>Hm") and made.finish is Finish.LENGTH


def test_thinking_that_the_template_does_not_show_stays_free(folder, insists):
    local = load(folder)
    insists(local, "[THINK]Blue?[/THINK]blue")
    local.find_thinking()
    assert sample(local, LABELS)[0].text.removeprefix("[THINK]Blue?[/THINK]").strip() in COLOURS


def test_a_fault_fails_its_own_request_alone(local):
    wrong = local.chat.encode_reply("blue")[:2]
    asked = request(Constraint("start: missing")), request(LABELS, prefill=wrong), request(LABELS)
    unknown, refused, (made,) = together(local, *asked)
    assert isinstance(unknown, ConstraintFailed) and "missing" in str(unknown)
    assert isinstance(refused, ConstraintFailed) and "'b'" in str(refused)
    assert made.text in COLOURS


@pytest.mark.slow
def test_a_limit_counts_for_each_reply_and_not_for_all_that_share_a_grammar(folder, monkeypatch):
    limits = llguidance.LLParserLimits(max_lexer_states=150, verbose_errors=False)
    monkeypatch.setattr(matcher, "LIMITS", limits)
    local, grammar = load(folder), Constraint("start: /[ab]*a[ab]{12}c/")
    *short, long = together(
        local,
        *(request(grammar, tokens=12, seed=seed) for seed in range(60)),
        request(Constraint("start: /[ab]{400}/"), tokens=300),
    )
    assert all(re.fullmatch("[ab]{12}", made.text) for (made,) in short)
    assert isinstance(long, ConstraintFailed) and "states" in str(long)


def test_text_that_the_tokenizer_cannot_spell_is_an_error(model):
    with pytest.raises(ConstraintFailed, match="cannot be held"):
        sample(load(model), Constraint('start: "a" /[{}]/'))


def test_a_tokenizer_that_cannot_be_read_names_the_way_out(model):
    local = load(model)
    local.chat.tokenizer.backend_tokenizer.decoder = decoders.WordPiece()
    error, (free,) = together(local, request(LABELS), request(None, tokens=2))
    assert isinstance(error, InputError) and "--no-constrain" in str(error)
    assert free.ids


def test_compiled_grammars_are_shared_and_bounded(folder, monkeypatch):
    monkeypatch.setattr(matcher, "CACHED_GRAMMARS", 2)
    local = load(folder)
    together(local, *(request(Constraint(f'start: "{i}" /[ab]/'), n=3) for i in range(5)))
    cache = local.grammars._compiled.cache_info()
    assert (cache.misses, cache.currsize) == (5, 2)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["llama", "gemma2", "lfm2", "falcon_h1"])
def test_the_learner_has_the_samplers_probabilities_and_the_naive_gradient(
    family, device, monkeypatch
):
    monkeypatch.setitem(head.BLOCK_LOGITS, device, 1)
    monkeypatch.setattr(head, "MIN_BLOCK_WORDS", 29)
    folder = subwords.save("m", family)
    local, naive = load(folder, device), Naive(folder)
    # They share their prompt, and so the node that predicts their first token.
    asked = [request(each, temperature=0.7, n=2) for each in (LABELS, DIGITS)]
    asked += [request(OBJECT, temperature=0.7), request(None, tokens=4, temperature=0.7)]
    asked += [request(Constraint('start: "grey sky"'))]
    replies = [made for some in together(local, *asked) for made in some]
    sequences = [made.sequence for made in replies]

    logprobs, entropy = (each.cpu() for each in local.runner(sequences, 0.7, entropy=True))
    drawn = torch.tensor([logprob for made in replies for logprob in made.logprobs])
    close = {"atol": 1e-4, "rtol": 1e-3}
    torch.testing.assert_close(logprobs, drawn, **close)
    torch.testing.assert_close(local.start_logprobs(sequences, 0.7).cpu(), drawn, **close)
    assert (logprobs[drawn == 0] == 0).all()

    tables = torch.cat([naive.tables(made, 0.7) for made in replies])
    expected = tables[range(len(tables)), [token for made in replies for token in made.ids]]
    expected_entropy = -(tables.exp() * tables).sum(1)
    torch.testing.assert_close(entropy, expected_entropy, **close)
    weights = torch.randn(2, len(drawn), generator=torch.Generator().manual_seed(0))
    for pair in ((logprobs, entropy), (expected, expected_entropy)):
        (torch.stack(pair) * weights).mean().backward()
    ours, theirs = (
        {name: weight.grad.cpu() for name, weight in each.named_parameters()}
        for each in (local.runner.model, naive.model)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-3)


def test_the_learner_follows_min_tokens_and_thinking(folder):
    local = load(folder, template_arguments={"think": True})
    prefill = local.chat.tokenizer.encode("Hm</think>")
    asked = request(DIGITS, least=len(prefill) + 4, prefill=prefill, n=6), request(DIGITS, tokens=9)
    for made in (made for some in together(local, *asked) for made in some):
        learned = local.runner([made.sequence], 1.0).logprobs[-len(made.logprobs) :]
        assert learned.tolist() == pytest.approx(made.logprobs, abs=1e-4)


def test_the_learner_spends_no_head_on_forced_tokens_and_no_pass_on_a_forced_end(
    local, passes, monkeypatch
):
    (made,) = sample(local, Constraint('start: "a: " /[0-9]/ ", b: " /[0-9]/ ", and no more"'))
    head = type(local.runner.head)
    rows, logprobs = [], head.logprobs
    monkeypatch.setattr(head, "logprobs", lambda *a: rows.append(len(a[1])) or logprobs(*a))
    local.runner([made.sequence], 1.0)
    assert rows == [2] and passes[-1] == len(made.prompt_ids) + len("a: 0, b: ")
    whole = local.runner([TokenSequence.of_reply(made.prompt_ids, made.ids)], 1.0).logprobs
    assert (whole < 0).all()
