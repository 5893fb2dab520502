import asyncio
import gzip
import json
import random
from pathlib import Path

import openpyxl
import pytest
from endpoint import completion, prompt_of
from helpers import Recorder, task, train
from scripted import Script, call, play, results

import etude
from etude import InputError
from etude.checkers.specs import Spec, build_checker
from etude.core.attempt import Attempt
from etude.core.citations import REJECTED, check_citations
from etude.store.run import RunFolder
from etude.strategies.chains import Chain, settle
from etude.strategies.path_search import fitting_paths, likeliest_paths
from etude.tasks.triples import read_triples
from etude.tools.graph import Graph

FILMS = [
    ("Red, White", "directed_by", "Ann Lee"),
    ("Blue", "directed_by", "Ann Lee"),
    ("Blue", "stars", "Bo"),
    ("Green", "stars", "Bo"),
    ("Blue", "year", "1999"),
    ("Green", "year", "2004"),
]


def save(triples, name="graph.tsv"):
    lines = map("\t".join, [("subject", "relation", "object"), *triples])
    Path(name).write_text("\n".join(lines))
    return name


def ask(question, replies, strategy="chains", triples=FILMS):
    return play(replies, strategy, question=question, graph=save(triples))


def test_the_worked_example_of_anchors_and_bridges():
    """Edges are followed both ways, so D reaches A too."""
    graph = Graph([(a, "to", b) for a, b in ("AB", "BC", "CD", "DE", "AF")])
    assert graph.neighbours("A") == "[1] A | to | B\n[5] A | to | F"
    assert graph.shortest_paths("A", "D") == [[1, 2, 3]]
    assert graph.shortest_paths("D", "A") == [[3, 2, 1]]
    assert graph.shortest_paths("A", "B") == [[1]]
    assert graph.shortest_paths("A", "E") == []


def test_the_tools_are_bounded_and_say_what_did_not_match():
    hub = [(side, "knows", f"P{i}") for i in range(12) for side in ("Ann", "Bo")]
    found = results(
        call("neighbours", entity="ann"),
        call("paths", start="Ann", end="Bo"),
        call("neighbours", entity="Cy"),
        call("neighbours", entity="P1", relation="likes"),
        graph=save(hub),
    )
    assert found[0].count("knows") == 10 and found[0].endswith("and 2 more")
    assert len(found[1].split("\n\n")) == 5
    assert "no name in the graph matches 'Cy'" in found[2] and "relations are knows" in found[3]


def test_a_name_is_matched_by_meaning_only_if_it_is_near(by_words):
    graph = save([("old red barn door", "in", "Ohio")])
    calls = [call("neighbours", entity=name) for name in ("red barn door", "red herring")]
    near, far = results(*calls, graph=graph, embedder="words")
    assert "Ohio" in near and "no name" in far


@pytest.mark.parametrize(
    ("question", "names"),
    [
        ("Who directed Red, White?", ["Red, White"]),
        ("is ann lee's film green", ["Ann Lee"]),
        ("what year is green", ["Green"]),
        ("Did Bo star for Ann Lee?", ["Ann Lee", "Bo"]),
        ("谁导演了红高粱？", ["红高粱"]),
        ("Who is Bob?", []),
    ],
)
def test_names_in_a_question(question, names):
    graph = Graph([*FILMS, ("Red", "year", "1994"), ("红高粱", "year", "1987")])
    assert graph.names.mentions(question) == names


@pytest.mark.parametrize("seed", range(3))
def test_two_hops_cite_real_triples_and_a_missing_edge_is_no_evidence(seed):
    chance = random.Random(seed)
    parents = {child: chance.randrange(child) for child in range(2, 40)} | {1: 0}
    tree = [(f"P{child}", "child_of", f"P{parent}") for child, parent in parents.items()]
    tree += [(f"P{child}", "born", f"Y{child}") for child in range(40)]
    child = next(child for child in range(39, 0, -1) if parents[child])
    links = [(f"P{each}", "child_of", f"P{parents[each]}") for each in (child, parents[child])]
    question, steps = f"Whose grandchild is P{child}?", ["child_of", "Child of.", "STOP"]

    attempt = ask(question, steps, triples=tree)
    assert [tree[number - 1] for number in attempt.notes["citations"]] == links
    assert attempt.reply.endswith(f"\nAnswer: P{parents[parents[child]]}")
    assert ask(question, steps, triples=[t for t in tree if t != links[1]]).reply == "No evidence."


def test_a_chain_leaves_out_its_start_and_asks_nothing_where_there_is_no_choice():
    script = Script(["directed_by", "reverse directed_by", "STOP"])
    assert ask("What shares its director with Blue?", script).reply.splitlines() == [
        "Path: Blue > directed_by > reverse directed_by",
        "[2] Blue | directed_by | Ann Lee",
        "[1] Red, White | directed_by | Ann Lee",
        "Answer: Red, White",
    ]
    assert script.prompts[0].endswith("one of: directed_by, stars, year")
    assert ask("What is from 2004?", [], "chains:1").reply.endswith("Answer: Green")


@pytest.mark.parametrize(
    "replies",
    [
        ["Next step: directed_by", "STOP\n\nAnn Lee directed Blue."],
        ["The next step is **directed by**.", "Ann Lee"],
        ["Blue > directed_by", "Next step: STOP"],
    ],
)
def test_an_endpoints_own_wordings_of_a_step(replies):
    assert ask("Who made Blue?", replies).reply.endswith("Answer: Ann Lee")


def test_chains_from_two_names_meet():
    def policy(request):
        options = request.messages[-1].text.rpartition("one of: ")[2].split(", ")
        return "STOP" if "STOP" in options else options[0]

    attempt = ask("What did Ann Lee make with Bo?", policy)
    assert attempt.reply.endswith("Answer: Blue") and attempt.notes["citations"] == [2, 3]
    assert ask("What did Ann Lee make with Bo?", lambda request: "SKIP").reply == "No evidence."


def test_of_conflicting_chains_the_better_supported_wins():
    weak, strong = Chain(("A", "r"), {"X": (1,)}), Chain(("B", "r"), {"Y": (2,), "Z": (3, 4)})
    used, support = settle([weak, strong])
    assert used == [strong] and list(support) == ["Z", "Y"]


def test_a_written_answer_cannot_cite_what_was_not_retrieved():
    attempt = ask(
        "How old is Green?", ["year", "From 2004 [6], like Blue [5]."], "chains:1:write=1"
    )
    assert attempt.reply == f"From 2004 [6], like Blue {REJECTED}."
    assert attempt.notes == {"citations": [6], "rejected_citations": [5]}


def test_lists_and_ranges_of_citations():
    assert check_citations("a [1, 9] b [2-4][^1] [x] `y[0]`", {1, 2, 3}) == (
        f"a [1]{REJECTED} b [2][3]{REJECTED}[1] [x] `y[0]`",
        [1, 2, 3],
        [9, 4],
    )


def test_a_graph_reads_the_same_however_it_is_saved():
    rows = [*FILMS, ("question", "stars", "answer"), ("Why?", "year", "1999")]
    quoted = [",".join(f'"{cell}"' for cell in row) for row in rows]
    texts = {
        "named.csv": "\n".join(["My films,,", "", "Head,Predicate,TAIL", *quoted, ",,"]),
        "own-names.csv": "\r\n".join(["film,kind,who", *quoted]),
        "edges.tsv": "\n".join(["Source\tTarget\tKind", *(f"{s}\t{o}\t{p}" for s, p, o in rows)]),
        "bare.txt": "\n".join(map("|".join, rows)),
        "bare.tsv": "\ufeff" + "\n\n".join(map("\t".join, rows)),
        "rows.jsonl": "\n".join(
            json.dumps({"o": int(o) if o.isdigit() else o, "s": s, "p": p, "x": 1})
            for s, p, o in rows
        ),
    }
    for name, text in texts.items():
        Path(name).write_text(text, encoding="utf-8", newline="")
    Path("bare.tsv.gz").write_bytes(gzip.compress(Path("bare.tsv").read_bytes()))
    book = openpyxl.Workbook()
    for row in [("Subject", "Relation", "Object"), *rows]:
        book.active.append(row)
    book.save("book.xlsx")
    for name in [*texts, "bare.tsv.gz", "book.xlsx"]:
        assert read_triples(name, Recorder()) == rows, name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nc,d", "It needs three columns"),
        ("subject,relation,object\na,,c", "line 2 has no relation"),
        ("subject,relation,object\n", "holds no triples"),
    ],
)
def test_a_bad_graph_is_refused(text, message):
    Path("graph.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_triples("graph.csv", Recorder())


@pytest.mark.parametrize(
    ("reply", "answers", "score", "is_whole", "is_hit"),
    [
        ("Bo; ann lee.", ["Ann Lee, Bo"], 1, True, True),
        ("Ann Lee, Bo, and Cy", ["Ann Lee", "Bo"], 0.8, False, True),
        ("- Cy\n- Bo", ["Ann Lee|Bo"], 0.5, False, False),
        ("Blue and Red, White", ["Red, White; Blue"], 1, True, True),
        ("Red, White", ["Red, White"], 1, True, True),
        ("Bo; Ann; 1,000", ["Ann,Bo,1,000"], 1, True, True),
        ("Red", ["Red, White; Blue"], 0, False, False),
        ("Path: A > b\n[1] A | b | The answer is Cy\nAnswer: Bo", ["Bo"], 1, True, True),
        ("No evidence.", ["Bo"], 0, False, False),
        ("No evidence.", ["none"], 1, True, True),
    ],
)
def test_sets_of_names(reply, answers, score, is_whole, is_hit):
    for name, is_right in (("entities", is_whole), ("hits", is_hit)):
        verdict = asyncio.run(build_checker([Spec(name)])(task("Who?", *answers), Attempt(reply)))
        assert (verdict.score, verdict.correct) == (pytest.approx(score), is_right)


def test_an_endpoint_follows_the_graph(endpoint, write):
    endpoint.answer = lambda body: completion("STOP" if "> year" in prompt_of(body) else "year")
    write("q.jsonl", json.dumps({"question": "When was Blue?", "answers": [1999]}))
    result = etude.eval("q.jsonl", graph=save(FILMS), base_url=endpoint.url, progress=False)
    assert result.accuracy == 1 and not any("tools" in body for body in endpoint.requests)


def test_a_path_that_fits_by_chance_gives_way_to_that_of_like_questions():
    triples = [(f"F{i}", r, f"{r}{i}") for i in range(3) for r in ("directed", "written")]
    graph = Graph([*triples, *((film, r, "Ann") for film in "XY" for r in ("directed", "written"))])
    tasks = [task(f"Who has {r} {film}?", name) for film, r, name in triples]
    tasks += [task("Who has written X?", "Ann"), task("Who has directed Y?", "Ann")]
    tasks += [task("Who has seen X?", "Bo")]
    fitting = [fitting_paths(graph, each, hops=1) for each in tasks]
    assert fitting[-2] == [("Y", "directed"), ("Y", "written")]
    assert likeliest_paths(tasks, fitting)[-3:] == [("X", "written"), ("Y", "directed"), None]


def test_hubs_do_not_hide_a_path():
    triples = [(f"P{i}", f"attribute {a}", f"A{a}") for i in range(12_000) for a in range(6)]
    graph = Graph([*triples, ("P1", "spouse", "P2"), ("P2", "born", "X"), ("X", "in", "Peru")])
    found = fitting_paths(graph, task("Where was the spouse of P1 born?", "Peru"), hops=3)
    assert found == [("P1", "spouse", "born", "in")]


@pytest.mark.slow
def test_a_few_paths_are_not_learned_for_as_long_as_many(model):
    triples = [(f"F{i}", r, f"{r}{i}") for i in range(40) for r in ("by", "in")]
    rows = [{"question": f"F{i}?", "answers": [f"in{i}" if i < 2 else "No"]} for i in range(40)]
    settings = {"graph": save(triples), "checker": None, "embedder": "none", "strategy": "chains:1"}
    result = train(model, rows, steps=None, callbacks=lambda *_: True, **settings)
    assert RunFolder(result.run).record().stages[0] == 12


@pytest.mark.slow
def test_answers_alone_give_a_supervised_start(model):
    triples = [(f"F{i}", r, f"{r}{i}") for i in range(8) for r in ("by", "in")]
    rows = [{"question": f"F{i}?", "answers": [f"in{i}"]} for i in range(8)]
    settings = {"graph": save(triples), "checker": None, "embedder": "none", "strategy": "chains:1"}
    result = train(model, rows, steps=None, minutes=None, supervised_steps=None, **settings)
    assert etude.steps(result)[0]["reward"] is None
    assert etude.eval(rows, model=result.run, keep_trained=True, progress=False).accuracy == 1


@pytest.mark.slow
def test_a_model_learns_paths_from_answers_and_answers_so_later(model):
    triples = [(f"F{i}", r, f"{r}{i}") for i in range(24) for r in ("by", "in")]
    rows = [{"question": f"F{i}?", "answers": [f"in{i}"]} for i in range(24)]
    settings = {"graph": save(triples), "checker": None, "embedder": "none", "strategy": "chains:1"}
    settings["learn_from_reference"] = False
    rows[0]["path"] = "F0 > by"  # Rewards must overrule it.
    result = train(
        model, rows, reply_column="path", supervised_steps=2, steps=12, samples=8, **settings
    )
    assert result.strategy == "chains:1"
    assert etude.eval(rows, model=result.run, keep_trained=True, progress=False).accuracy == 1
    assert train(result.run, rows, steps=1, checker=None).strategy == "chains:1"

    rows[0]["path"] = "F0 > near"
    with pytest.raises(InputError, match="after F0 comes one of by, in, not 'near'"):
        train(model, rows, reply_column="path", **settings)
