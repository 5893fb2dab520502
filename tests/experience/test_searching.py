import random
from itertools import count, islice

import pytest

from etude.experience.searching.findings import effects, on_one_floor, verified_gain
from etude.experience.searching.graph import Graph, Slots, attention
from etude.experience.searching.proposing import Position, at_random, by_attention
from etude.experience.searching.space import Space, key_of
from etude.experience.searching.stopping import is_weak
from etude.store.contribution import WORKER, Contribution, Node, Trial

DEFAULTS = {
    "method": "expert-iteration",
    "lr": 2e-5,
    "samples": 16,
    "prompts_per_step": 16,
    "supervised_steps": 40,
    "supervised_batch_size": 8,
    "augment": True,
    "schedule": "linear",
    "temperature": 1.0,
    "updates_per_batch": 1,
    "kl": 0.0,
}
TIMES = count()


def node(name, parents="", kind="result", account=WORKER, **more):
    more.setdefault("description", name)
    content = Contribution(kind=kind, account=account, time=next(TIMES), **more)
    return Node(name, tuple(parents.split()), content)


def trial(scores=(), status="finished", used=DEFAULTS, **more):
    run = f"trials/{'0' * 12}"
    return Trial(
        site="0" * 16, run=run, seed=0, minutes=1, status=status, scores=scores, used=used, **more
    )


def test_evidence_is_that_of_the_worked_example():
    nodes = [
        node("a", account="ann"),
        node("b", "a", account="bo"),
        node("c", "a", account="ann"),
        node("d", "a", "verification", "cy", verdict="confirmed"),
        node("e", "a", "verification", "cy", verdict="failed"),
    ]
    assert Graph(nodes).evidence(nodes[0]) == 5 + 0 - 20
    own = node("f", "a", "verification", "ann", verdict="confirmed")
    more = [own, node("g", "a", "endorsement", "di"), node("h", "b", account="ed")]
    partial = node("i", "a", "verification", "di", verdict="partial")
    assert Graph([*nodes, *more, partial]).evidence(nodes[0]) == -15 + 10


def test_a_trial_does_not_win_by_finishing_no_reply():
    silent = trial([0, 0, 0, -1], unscored=[0, 1, 2], curve=[(0, 0), (10, -0.25)])
    nodes = [
        node("silent", metric=-0.25, trial=silent),
        node("later", metric=-1.5, trial=trial([-1, -1, -1, -3])),
    ]
    assert [each.content.metric for each in on_one_floor(nodes)] == [-2.5, -1.5]
    assert not is_weak([(0, -3), (10, -1.5)], [silent])
    assert is_weak([(0, -3), (10, -1.5)], [silent.model_copy(update={"unscored": []})])


def test_attention_is_that_of_the_worked_example():
    assert attention(1, 19, 8, 3) == pytest.approx(158.6541, abs=1e-4)
    assert attention(0.5, 19, 0, 0) == pytest.approx(175.9623, abs=1e-4)


def test_a_graph_of_19_gives_those_figures():
    nodes = [node("top", account="ann", metric=3, description="Raise the rate.")]
    nodes += [node("own", "top", "endorsement", "ann")]
    nodes += [node("0", "own", "endorsement", "bo")]
    nodes += [node(str(i), f"top {i - 1}", "endorsement", "bo") for i in range(1, 8)]
    nodes += [node(f"t{i}", kind="insight", description="raise the RATE") for i in range(3)]
    nodes += [node("middle", metric=2), node("low", metric=1)]
    nodes += [node(f"e{i}", kind="endorsement") for i in range(4)]
    graph = Graph(nodes)
    assert len(nodes) == 19 and graph.descendants["top"] == 8
    assert graph.attention["top"] == pytest.approx(158.6541, abs=1e-4)
    assert graph.attention["middle"] == pytest.approx(175.9623, abs=1e-4)
    assert graph.slots() == Slots(exploit="top", explore_known="top", explore_novel="middle")


def test_a_lone_workers_trials_count_for_one_another():
    graph = Graph([node("a", metric=1), node("b", "a gone", metric=0)])
    assert graph.descendants["a"] == 1 and graph.evidence(graph.nodes["a"]) == 5


def test_nothing_refuted_stopped_or_failed_is_built_on():
    nodes = [
        node("claimed", account="ann", metric=0.9),
        node("no", "claimed", "verification", "bo", verdict="failed"),
        node("stopped", metric=0.8, trial=trial(status="stopped")),
        node("failed", trial=trial(status="failed")),
        node("sound", metric=0.1),
    ]
    assert Graph(nodes).slots() == Slots("sound", None, "sound")


def proposals(nodes, number, algorithm=by_attention, seed=0, **asked):
    space = Space.around(DEFAULTS, asked, fixed=["schedule"])
    return algorithm(Position(Graph(nodes), space, nodes[0], number, random.Random(seed)))


def test_a_proposal_changes_one_setting_by_one_step():
    found = [each.changes for each in proposals([node("a", metric=0.5, trial=trial())], 1)]
    assert sorted(pair for each in found for pair in each.items()) == [
        *(("lr", 1e-5), ("lr", 4e-5)),
        *(("method", "dapo"), ("method", "grpo-token"), ("method", "rloo")),
        *(("prompts_per_step", 8), ("prompts_per_step", 32), ("samples", 8), ("samples", 32)),
        *(("supervised_batch_size", 4), ("supervised_batch_size", 16)),
        *(("supervised_steps", 20), ("supervised_steps", 80)),
    ]


def test_the_slots_take_turns_and_gains_are_merged():
    nodes = [
        node("defaults", metric=0.5),
        node("best", "defaults", metric=0.7, settings={"lr": 4e-5}),
        node("good", "defaults", metric=0.6, settings={"samples": 8}),
        node("bad", "best", metric=0.4, settings={"lr": 4e-5, "samples": 32}),
    ]
    novel, exploit, known = (next(proposals(nodes, number)) for number in (4, 5, 6))
    assert novel.parents == ("good",) and known.parents[0] == "best"
    assert (exploit.parents, exploit.changes) == (("best", "good"), {"lr": 4e-5, "samples": 8})


def test_a_step_that_helped_is_likely_to_be_taken_again():
    nodes = [node("a", metric=0.5), node("b", "a", metric=0.7, settings={"lr": 4e-5})]
    firsts = [next(proposals(nodes, 1, seed=seed, lr=[])).changes for seed in range(500)]
    assert firsts.count({"lr": 8e-5}) == pytest.approx(400, abs=30)


@pytest.mark.parametrize(
    "settings", [{"method": "evil.py:run"}, {"model": "x"}, {"samples": 60_000}, {"lr": "high"}]
)
def test_what_others_suggest_is_tried_first_unless_it_is_outside_the_space(settings):
    nodes = [
        node("a", metric=0.5),
        node("outside", kind="insight", account="bo", settings=settings),
        node("claimed", account="bo", metric=1.0, settings=settings),
        node("bare", account="bo", metric=1.0),
        node("within", kind="hypothesis", account="bo", settings={"lr": 3e-5}),
    ]
    first, *rest = proposals(nodes, 1)
    assert (first.parents, first.changes) == (("within",), {"lr": 3e-5})
    assert {each.parents for each in rest} == {("a",)}


def test_random_search_draws_each_setting_and_drops_what_does_not_apply():
    drawn = [each.changes for each in islice(proposals([node("a", metric=0)], 1, at_random), 200)]
    assert {each.get("lr") for each in drawn} == {5e-6, 1e-5, None, 4e-5, 8e-5}
    assert all("method" in each for each in drawn if "temperature" in each)
    assert {each["method"] for each in drawn if "kl" in each} == {"grpo-token"}
    assert not any("schedule" in each for each in drawn)


def test_a_policy_gradient_gets_at_most_four_times_its_usual_batch():
    space, large = Space.around(DEFAULTS, {}, ()), {"samples": 32, "prompts_per_step": 16}
    assert space.is_affordable(large) and space.is_affordable({"method": "rloo", "samples": 32})
    assert not space.is_affordable({"method": "rloo"} | large)


def test_another_method_keeps_the_supervised_start():
    space = Space.around(DEFAULTS, {}, ())
    assert space.held_with({"lr": 1e-5}) == {}
    assert space.held_with({"temperature": 0.7, "supervised_batch_size": 16}) == {
        "method": "expert-iteration",
        "augment": True,
        "supervised_steps": 20,
        "supervised_batch_size": 16,
    }
    forged = Space.around(DEFAULTS | {"method": "evil.py:run"}, {}, ())
    assert "method" not in forged.held_with({"kl": 0.02})
    assert key_of({"a": 1, "kl": 1.0}, 0) == key_of({"kl": 1, "a": 1}, 0) != key_of({"a": 1}, 0)


def test_a_trial_is_weak_only_beyond_the_noise_and_after_its_grace():
    others = [trial([0, 1] * 50, curve=[(0, 0.0), (100, end)]) for end in (0.2, 0.6, 0.8)]
    # The median at 50 s is 0.3, and the standard error 0.05.
    assert is_weak([(0, 0.0), (50, 0.24)], others)
    assert not is_weak([(0, 0.0), (50, 0.26)], others)
    assert not is_weak([(0, 0.0), (30, 0.26), (50, 0.0)], others)
    assert not is_weak([(0, 0.0), (20, 0.0)], others)
    assert not is_weak([(0, 0.0), (50, 0.0)], [])


def scores(right):
    return [1.0] * right + [0.0] * (100 - right)


@pytest.mark.parametrize(("right", "verdict"), [(70, "confirmed"), (53, "partial"), (50, "failed")])
def test_a_gain_within_the_noise_is_only_partial(right, verdict):
    gain, found = verified_gain([scores(71), scores(right)], [scores(50)] * 2, range(100))
    assert found == verdict and gain.value == pytest.approx((right - 50) / 100)


def test_seeds_that_differ_as_much_confirm_nothing():
    gain, found = verified_gain([scores(85), scores(70)], [scores(65), scores(50)], range(100))
    assert found == "partial" and gain.low < 0 and gain.value == pytest.approx(0.2)


def test_effects_are_paired_gains_and_are_shared_where_settings_changed_together():
    results = [
        ({}, 50),
        ({"lr": 4e-5}, 70),
        ({"lr": 4e-5, "samples": 8}, 67),
        ({"kl": 0.02, "method": "rloo"}, 40),
    ]
    nodes = [
        node(str(right), metric=right / 100, settings=settings, trial=trial(scores(right)))
        for settings, right in results
    ]
    found = {e.setting: (round(e.gain.value, 6), e.finding) for e in effects(nodes, range(100))}
    assert found == {
        "lr": (0.2, "better"),
        "samples": (-0.03, "within noise"),
        "kl": (-0.05, "only changed along with others"),
        "method": (-0.05, "only changed along with others"),
    }
