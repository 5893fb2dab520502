"""What a TRL script brings: its reward functions, its objects and its settings' names."""

import copy
import functools

import peft
import pytest
import tiny
import torch
import transformers
from endpoint import completion
from helpers import PROMPTS, Recorder, same_weights, train
from pytest import approx

import etude
from etude import InputError
from etude.store.run import RunFolder

REWARDS = """
def as_text(completions, level, **kwargs):
    return [float(c.strip() == str(n)) for c, n in zip(completions, level)]

async def as_chat(prompts, completions, solution, log_metric, **kwargs):
    log_metric("x", 1)
    return [float(c[0]["content"] == s and prompts[0][0]["role"] == "user") for c, s in zip(completions, solution)]

def without_kwargs(completions):
    return [float(c == "3") for c in completions]

def length(completion_ids, log_metric, log_extra, **kwargs):
    log_metric("size", len(completion_ids))
    log_extra("note", [f"of {len(ids)}" for ids in completion_ids])
    return [len(ids) for ids in completion_ids]

def sums(completions, topic, **kwargs):
    return [1.0 if t == "sum" else None for t in topic]

def poems(completions, topic, **kwargs):
    return [0.5 if t == "poem" else None for t in topic]

def lowest(completions, **kwargs):
    return [float(c == min(completions)) for c in completions]

def below_the_second(completions, **kwargs):
    return [float(c < sorted(completions)[1]) for c in completions]

def ramp(completions, trainer_state, **kwargs):
    return [trainer_state.global_step / trainer_state.max_steps] * len(completions)
"""


@pytest.fixture(params=["function", "file"])
def reward(request, write):
    exec(REWARDS, functions := {})
    write("r.py", REWARDS)
    return functions.get if request.param == "function" else "r.py:{}".format


@pytest.mark.parametrize("name", ["as_text", "as_chat", "without_kwargs"])
def test_a_reward_function_works_unwrapped_and_marked(reward, name):
    rows = [{"prompt": "Q", "answer": "3", "level": 3, "reply": reply} for reply in "34"]
    plain = reward(name)
    for checker in (plain, etude.from_trl(plain) if callable(plain) else f"trl:{plain}"):
        verdicts = etude.grade(rows, checker=checker, progress=False).verdicts
        assert [(v.score, v.failed) for v in verdicts] == [(1, False), (0, False)]


def test_the_mark_serves_a_function_whose_signature_is_hidden():
    def hidden(*args, **kwargs):
        return [len(each) / 4 for each in kwargs["completions"]]

    rows = [{"prompt": "Q", "reply": "ab"}]
    assert etude.grade(rows, checker=etude.from_trl(hidden), progress=False).mean_score == 0.5


def test_none_leaves_a_row_to_the_other_functions(reward):
    rows = [{"prompt": t, "topic": t, "reply": "x"} for t in ("sum", "poem", "other")]
    result = etude.grade(rows, checker=[reward("sums"), reward("poems")], progress=False)
    assert [(v.score, v.failed) for v in result.verdicts] == [(1, False), (0.5, False), (0, True)]
    assert list(result.to_dict()["verdicts"][1]["parts"]) == ["poems"]


@pytest.mark.slow
def test_it_gets_the_sampled_ids_and_what_it_logs_is_kept(model, reward):
    result = train(model, checker=reward("length"), steps=1, max_tokens=40)
    (step,) = result.steps
    assert step.reward == step.sampled_tokens / step.attempts
    assert step.measures["logged/size"] == 4
    assert all(row["logged/note"] == f"of {row['tokens']}" for row in etude.attempts(result))


@pytest.mark.slow
def test_a_reward_that_compares_attempts_trains_and_its_model_is_kept(model, reward):
    shown = Recorder()
    options = {"steps": 2, "holdout": 1, "validation": 1, "audit": True, "progress": shown}
    result = train(model, checker=reward("lowest"), **options)
    assert [step.reward for step in result.steps] == [0.25, 0.25]
    assert result.best_step == 2 and not result.cheap
    assert "compares a prompt's attempts" in shown and "already right" not in shown


def test_an_evaluation_judges_a_tasks_samples_together(endpoint, reward):
    replies = iter("cabfde")
    endpoint.answer = lambda body: completion(next(replies))
    options = {"base_url": endpoint.url, "samples": 3, "concurrency": 1, "progress": False}
    result = etude.eval(["Q", "R"], checker=reward("below_the_second"), **options)
    assert {row["reply"] for row in etude.attempts(result) if row["correct"]} == {"a", "d"}
    assert result.complete and result.accuracy == approx(1 / 3)


def test_a_broken_function_stops_a_paid_evaluation_early(endpoint, reward):
    asked = []
    endpoint.answer = lambda body: asked.append(body) or completion("a")
    options = {"base_url": endpoint.url, "samples": 2, "concurrency": 1, "progress": False}
    with pytest.raises(etude.EtudeError, match="in a row failed"):
        etude.eval([f"Q{i}" for i in range(50)], checker=reward("sums"), **options)
    assert len(asked) < 20


def test_the_audit_tries_what_stands_beside_a_reward_that_compares(reward):
    prompts = [f"Say {i} now" for i in range(9)]
    assert not etude.audit(prompts, checker=[reward("lowest"), "regex:Say"], progress=False).passed


@pytest.mark.slow
def test_the_trainer_state_counts_steps_and_is_zero_outside_them(model, reward):
    result = train(model, checker=reward("ramp"), steps=4, holdout=2)
    assert [step.reward for step in result.steps] == [0, 0.25, 0.5, 0.75]
    assert result.before.mean_score == result.after.mean_score == 0


def test_trls_own_rewards_give_trls_values_on_given_replies():
    rewards = pytest.importorskip("trl.rewards")
    functions = [
        rewards.think_format_reward,
        rewards.accuracy_reward,
        rewards.reasoning_accuracy_reward,
    ]
    replies = [
        r"<think>x</think> \boxed{\frac{1}{2}}",
        r"\boxed{0.5}",
        r"<think></think> \boxed{3}",
    ]
    chat, solution = [{"role": "user", "content": "Half?"}], r"\frac{1}{2}"
    solution = f"${solution}$"
    rows = [{"prompt": chat, "solution": solution, "reply": reply} for reply in replies]
    found = etude.grade(rows, checker=functions, checker_timeout=60, progress=False).to_dict()
    completions = [[{"role": "assistant", "content": reply}] for reply in replies]
    for function in functions:
        expected = function(completions=completions, solution=[solution] * 3)
        assert [each["parts"][function.__name__] for each in found["verdicts"]] == expected
        assert set(expected) == {0, 1}


@pytest.mark.slow
def test_trls_own_rewards_give_trls_values_in_training(model):
    rewards = pytest.importorskip("trl.rewards")
    functions = [
        rewards.get_soft_overlong_punishment(max_completion_len=30, soft_punish_cache=20),
        rewards.get_repetition_penalty_reward(ngram_size=1),
        rewards.get_cosine_scaled_reward(max_len=40),
    ]
    rows = [row | {"solution": "$1$"} for row in PROMPTS]
    result = train(model, rows, checker=functions, steps=1, max_tokens=40, checker_timeout=60)
    with RunFolder(result).database() as database:
        attempts = [a for group in database.groups("train", 1) for a in group.attempts]
    for function in functions:
        expected = function(
            completion_ids=[list(attempt.completions[0].ids) for attempt in attempts],
            completions=[[{"role": "assistant", "content": a.reply}] for a in attempts],
            solution=["$1$"] * len(attempts),
        )
        assert [row[f"parts/{function.__name__}"] for row in etude.attempts(result)] == expected
        assert len(set(expected)) > 1


@pytest.mark.parametrize(
    "name, own",
    [
        ("learning_rate", "etude's lr"),
        ("num_generations", "etude's samples"),
        ("max_steps", "etude's steps"),
        ("beta", "kl"),
        ("epochs", "steps or minutes"),
        ("peft_config", "etude's lora"),
        ("args", "as a keyword"),
    ],
)
def test_a_setting_of_trls_gets_etudes_name(name, own, cli):
    with pytest.raises(InputError, match=own):
        etude.train(PROMPTS, **{name: 1})
    for flag in (f"--{name}", f"--{name.replace('_', '-')}"):
        ran = cli("train", flag, "1")
        assert ran.status == 2 and own in ran.err


def test_every_name_that_is_advised_is_a_setting():
    import inspect

    from etude.config.trl_names import _RENAMED

    parameters = inspect.signature(etude.train).parameters
    assert set(_RENAMED.values()) <= parameters.keys() and parameters.keys().isdisjoint(_RENAMED)


@pytest.mark.slow
def test_a_loaded_model_and_a_lora_config_train_as_their_plain_forms(model):
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model)
    config = peft.LoraConfig(
        r=4, lora_alpha=3, target_modules=["v_proj", "q_proj"], use_rslora=True
    )
    given = train((loaded, transformers.AutoTokenizer.from_pretrained(model)), lora=config)
    plain = train(model, lora=4, lora_alpha=6, lora_targets="q_proj,v_proj")
    assert same_weights(given.model, plain.model)
    assert RunFolder(given).record().model == str(model)
    with pytest.raises(InputError, match="use_dora=True"):
        train(model, lora=peft.LoraConfig(use_dora=True))


@pytest.mark.slow
@pytest.mark.parametrize("is_adapted", [False, True])
def test_a_model_that_was_changed_in_memory_is_the_one_that_is_trained(model, is_adapted):
    loaded = transformers.AutoModelForCausalLM.from_pretrained(model)
    if is_adapted:
        loaded = peft.get_peft_model(loaded, peft.LoraConfig(init_lora_weights=False))
    else:
        loaded.model.norm.weight.data *= 2
    ids = torch.tensor([[1, 9, 8]])
    expected = loaded(ids).logits
    result = train(loaded, steps=1, lr=0)
    saved = transformers.AutoModelForCausalLM.from_pretrained(result.model)
    torch.testing.assert_close(saved(ids).logits, expected, atol=1e-4, rtol=0)
    assert loaded(ids).logits.equal(expected)
    assert len(train(loaded, steps=2, lr=0, out=result, resume=True).steps) == 2


@pytest.fixture
def reward_model(model, tmp_path):
    config = transformers.AutoConfig.from_pretrained(model, num_labels=1, pad_token_id=tiny.STOP)
    torch.manual_seed(0)
    scorer = transformers.AutoModelForSequenceClassification.from_config(config)
    scorer.save_pretrained(tmp_path / "scorer")
    tiny.tokenizer().save_pretrained(tmp_path / "scorer")
    return transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "scorer")


def test_a_reward_model_scores_the_chat_by_name_or_loaded(reward_model, model):
    ids = tiny.tokenizer()("<s>u:Q<end><s>a:ab<end>", return_tensors="pt").input_ids
    expected = reward_model(ids).logits.item()
    rows = [{"prompt": "Q", "reply": reply} for reply in ("ab", "a" * 600)]
    grade = functools.partial(etude.grade, rows, progress=False)
    for checker in ("reward-model:scorer", copy.deepcopy(reward_model).train()):
        short, long = grade(checker=checker).verdicts
        assert (short.score, short.outcome) == (approx(expected, abs=1e-5), etude.Outcome.SCORED)
        assert long.failed and "512 tokens" in long.reason
    with pytest.raises(InputError, match="is no reward model"):
        grade(checker=f"reward-model:{model}")


@pytest.mark.slow
def test_training_raises_a_reward_models_score(reward_model, model):
    result = train(model, checker="reward-model:scorer", steps=12, samples=8)
    assert result.steps[-1].reward > result.steps[0].reward + 0.3
