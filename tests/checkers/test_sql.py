import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
import sqlite_shop
from helpers import task

from etude import InputError
from etude.checkers.code.sql import workers
from etude.checkers.code.sql.database import given_database
from etude.checkers.code.sql.rows import as_rows, expected_rows, same_rows
from etude.checkers.specs import Conditions, build_checker, files_digest, parse_specs
from etude.core.attempt import Attempt, Group
from etude.core.queries import is_query
from etude.evaluation.audit.queries import audit_queries
from etude.evaluation.baselines import constant_baseline
from etude.evaluation.coincidences import doubts_about, weak_results

pytestmark = pytest.mark.usefixtures("sandboxed")

SQL = parse_specs("sql")
NAMES = "SELECT name FROM maker"
CHEAPEST = "SELECT name FROM item ORDER BY price LIMIT 1"
LIGHTEST = "SELECT name FROM item ORDER BY weight LIMIT 1"
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


@pytest.fixture
def shop():
    return sqlite_shop.make()


def asking(answer, prompt="Q?", **fields):
    text = answer if isinstance(answer, str) else json.dumps(answer)
    return replace(task(prompt, text), fields=fields)


def with_checker(work, specs=SQL, **conditions):
    async def main():
        async with build_checker(specs, Conditions(**conditions)) as checker:
            return await work(checker)

    return asyncio.run(main())


def judged(cases, **conditions):
    """One after another. A case is an answer or a task, and a reply."""

    async def work(checker):
        return [
            await checker(asked if hasattr(asked, "fields") else asking(asked), Attempt(reply))
            for asked, reply, *_ in cases
        ]

    return with_checker(work, **conditions)


def own_workers():
    children = psutil.Process().children(recursive=True)
    living = [child for child in children if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in living if child.cmdline()[1:] == ["harness.py"]]


@pytest.mark.parametrize(
    ("answer", "rows"),
    [
        ('[["a", 1], ["b", null]]', [("a", 1), ("b", None)]),
        ('["a", "b"]', [("a",), ("b",)]),
        ('[{"x": 1, "y": "a"}, {"y": "b", "x": 2}, {"x": NaN}]', [(1, "a"), (2, "b"), (None, None)]),
        ('{"x": true, "y": "1.50"}', [(1, 1.5)]),
        ("New York", [("New York",)]),
        ("42", [(42,)]),
        ("007", [("007",)]),
        ("[]", []),
    ],
)  # fmt: skip
def test_the_forms_of_expected_rows(answer, rows):
    assert not is_query(answer) and expected_rows(answer) == rows


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ('[["a", 1], ["b', "not valid JSON"),
        ("[[1, 2], [3]]", "same number of values"),
        ("[[]]", "at least one"),
        ("[[[1]]]", "itself a list"),
        ("[" * 5000, "recursion"),
    ],
    ids=lambda text: text[:20],
)
def test_rows_that_are_no_table_are_refused(shop, answer, words):
    with pytest.raises(InputError, match=words):
        build_checker(SQL, Conditions(database=shop)).validate(asking(answer))


def test_queries_are_told_from_values():
    queries = ["select 1", "-- c\n(SELECT 1)", "WITH x(a) AS (SELECT 1) SELECT 2", "DELETE FROM t"]
    assert all(map(is_query, [*queries, "Here:\n```sql\nSELECT 1\n```"]))
    assert not any(map(is_query, ["With Love", "Selection", "Update", '["SELECT 1"]']))


@pytest.mark.parametrize(
    ("expected", "found", "is_same"),
    [
        ([[1], [2]], [[2.0], ["1"]], True),
        ([[1], [1], [2]], [[1], [2], [2]], False),
        ([[0.3, "b"], [0.3, "a"]], [[0.3, "b"], [0.1 + 0.2, "a"]], True),
        ([[0.33]], [[1 / 3]], False),
        ([[10**12]], [[10**12 + 1.0]], False),
        ([[None]], [[0]], False),
        ([["a"]], [["A"]], False),
        ([["a", 1], ["b", 2]], [[2, "b"], [1, "a"]], True),
        ([["a", 1], ["b", 2]], [[1, "b"], [2, "a"]], False),
        ([[1, 2], [2, 3], [3, 1]], [[2, 1], [3, 2], [1, 3]], True),
        ([["a"]], [["a", 1]], False),
        ([list(range(60))], [list(range(60))[::-1]], True),
    ],
)
def test_how_rows_compare(expected, found, is_same):
    assert same_rows(as_rows(expected), as_rows(found)) is is_same


def test_verdicts_say_why_and_hold_the_query(shop):
    makers = [["Bolt"], ["Acme"]]
    cases = [
        (makers, f"```sql\n{NAMES};\n```", ""),
        ([], f"{NAMES} WHERE id > 5", ""),
        ("5", "SELECT count(*) FROM item JOIN item AS other USING (name)", ""),
        ([1, 2], "SELECT value FROM maker, json_each(json_array(maker.id))", ""),
        (makers, "SELECT title FROM maker", "it does not compile: no such column: title"),
        (makers, "SELECT name FROM", "it does not compile: incomplete input"),
        (makers, f"{NAMES}; {NAMES}", "it does not compile"),
        (makers, "SELECT '\ud800\0'", "it does not compile"),
        (makers, "SELECT json(name) FROM maker", "it fails: malformed JSON"),
        (makers, f"{NAMES} LIMIT 1", "it gives 1 row, not 2"),
        (makers, "SELECT a.name FROM item a" + ", item" * 20, "it gives more than 2 rows"),
        (makers, ENDLESS, "it went over its limit of 2,000,000 steps"),
        (makers, "SELECT zeroblob(1e9) FROM maker", "it fails: string or blob too big"),
        (makers, f"{NAMES} ORDER BY random()", "it does not compile: not authorized"),
        (f"{NAMES} ORDER BY id", f"{NAMES} ORDER BY id DESC", "it gives the rows in another order"),
    ]
    verdicts = judged(cases, database=shop)
    for (*_, reason), verdict in zip(cases, verdicts, strict=True):
        assert verdict.reason.startswith(reason) and not verdict.failed
        assert verdict.correct == (not reason), verdict
    assert [verdict.extracted for verdict in verdicts[:2]] == [f"{NAMES};", cases[1][1]]


def test_constants_are_not_paid(shop):
    saw = asking([["saw"]], "What costs 20?")
    cases = [
        (saw, "SELECT 'saw'", False),
        (saw, "VALUES ('saw')", False),
        (saw, "SELECT 'saw' FROM item WHERE price = 20", False),
        (saw, 'SELECT "saw" AS name FROM item LIMIT 1', False),
        (saw, "SELECT lower('S') || 'aw' name FROM item LIMIT 1", False),
        (saw, "SELECT * FROM (SELECT 'saw' FROM item) LIMIT 1", False),
        (saw, "SELECT name FROM item WHERE name = 'saw'", False),
        (["saw", "nail"], "SELECT name FROM item WHERE name IN ('nail', 'saw')", False),
        ("5", "SELECT 2 + 3 FROM maker WHERE id = 1", False),
        ("2", "SELECT count(*) FROM (VALUES (1), (2))", False),
        ("1800", "SELECT weight FROM item WHERE weight = 1800", False),
        ([], "SELECT 1 FROM item WHERE 0", False),
        (saw, "SELECT name FROM item WHERE price = 20", True),
        (saw, "SELECT max(name) FROM item WHERE name IN ('saw', 'nail')", True),
        (asking("saw", "Is there a saw?"), "SELECT name FROM item WHERE name = 'saw'", True),
        ("1", "SELECT count(1) FROM maker WHERE id = 1", True),
        ("1", "SELECT count(*) FROM (SELECT 1 FROM maker WHERE id = 2)", True),
        ("1800", "SELECT weight FROM item WHERE weight >= 1800", True),
        ("yes", "SELECT CASE WHEN count(*) > 1 THEN 'yes' END FROM maker", True),
        ("SELECT 1 FROM item WHERE price = 20", "SELECT 1 FROM item WHERE name = 'saw'", True),
    ]
    verdicts = judged(cases, database=shop)
    assert [(c[1], v.correct) for c, v in zip(cases, verdicts, strict=True)] == [
        c[1:] for c in cases
    ]
    reasons = {"", "it reads no table", "it spells out its result as constants"}
    assert {verdict.reason for verdict in verdicts} == reasons


@pytest.mark.parametrize("isolated", [True, False])
@pytest.mark.parametrize("source", [{"database": "shop.db"}, {"schema": sqlite_shop.SCRIPT}])
def test_no_query_bears_on_a_later_one(shop, source, isolated):
    asked = asking("Acme", **source)
    writes = [
        "DELETE FROM maker",
        "CREATE TEMP TABLE maker (name)",
        "PRAGMA case_sensitive_like = ON",
        "ATTACH ':memory:' AS other",
        "VACUUM INTO 'copy.db'",
        "BEGIN",
    ]
    last = f"{NAMES} WHERE name LIKE 'a%'"
    *refused, verdict = judged([(asked, query) for query in [*writes, last]], isolated=isolated)
    assert verdict.correct and not any(v.correct or v.failed for v in refused)
    assert refused[0].reason == "it may only read"


def test_one_worker_serves_many_queries_and_is_replaced_if_it_dies(shop):
    async def work(checker):
        for spaces in range(1, 20):
            assert (
                await checker(asking("nail"), Attempt(CHEAPEST.replace(" ", " " * spaces)))
            ).correct
        (worker,) = own_workers()
        worker.kill()
        return await checker(asking("nail"), Attempt(LIGHTEST))

    assert with_checker(work, database=shop).correct and not own_workers()


@pytest.mark.slow
def test_a_query_of_few_slow_steps_meets_the_time_limit(shop):
    long = "printf('%.*c', {}, 'a')"
    slow = f"SELECT instr({long.format(4_000_000)}, {long.format(2_000_000)} || 'b') FROM item"
    late, verdict = judged([("nail", slow), ("nail", CHEAPEST)], database=shop, timeout=1)
    assert late.reason == "it went over its limit of 1 seconds" and verdict.correct


def test_more_databases_than_workers(monkeypatch):
    monkeypatch.setattr(workers, "MAX_IDLE", 1)
    files = [sqlite_shop.make(f"{n}.db", f"CREATE TABLE t AS SELECT {n} AS a") for n in (5, 6)]
    cases = [(asking("5", database=file), f"SELECT {a} FROM t") for a in "a*" for file in files]
    assert [verdict.correct for verdict in judged(cases)] == [True, False, True, False]


def test_changes_that_are_still_in_the_log_and_a_full_text_table_are_read(shop):
    with closing(sqlite3.connect(shop)) as writer:
        writer.executescript(
            "PRAGMA journal_mode = WAL; CREATE VIRTUAL TABLE note USING fts5(body);"
            "INSERT INTO note VALUES ('red saw');"
        )
        assert "note(body)" in given_database(shop).schema
        (verdict,) = judged([("red saw", "SELECT * FROM note('saw')")], database=shop)
    assert verdict.correct, verdict


def test_the_schema_is_compact_and_can_be_copied_into_a_query(shop):
    assert given_database(shop).schema == sqlite_shop.SCHEMA


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda content: None, "does not exist"),
        (lambda content: b"", "has no tables"),
        (lambda content: b"name,price\n" * 50, "not a database"),
        (lambda content: content[:-4096], "malformed"),
        (lambda content: content[:-4096] + bytes(4096), "damaged|malformed"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused(shop, spoil, words):
    if (content := spoil(Path(shop).read_bytes())) is not None:
        Path("other.db").write_bytes(content)
    with pytest.raises(InputError, match=f"--database other.db .*({words})"):
        judged([], database="other.db")


def test_a_changed_file_is_noticed(shop):
    before = files_digest(SQL, Conditions(database=shop))
    assert before == files_digest(SQL, Conditions(database=sqlite_shop.make("copy.db")))

    async def work(checker):
        sqlite_shop.make(script="INSERT INTO maker VALUES (3, zeroblob(9000))")
        return await checker(asking("nail"), Attempt(CHEAPEST))

    verdict = with_checker(work, database=shop)
    assert verdict.failed and "has changed" in verdict.reason
    assert before != files_digest(SQL, Conditions(database=shop))


def test_a_file_after_the_checkers_name_is_pointed_to_the_flag():
    with pytest.raises(InputError, match=r"--database shop\.db"):
        parse_specs("sql:shop.db")


def test_weak_results():
    questions = ["cheapest item", "lightest thing", "shortest name"]
    tasks = [asking([["nail"]], question) for question in questions]
    tasks += [asking(["saw"], f"{word} {word}s blade") for word in ("sharp", "long", "thin")]
    tasks += [asking([], "none"), asking([[0]], "zero"), asking(CHEAPEST, "query")]
    tasks += [asking(f"x{i}", f"filler{i}") for i in range(30)]
    assert weak_results(tasks) == {
        **dict.fromkeys(questions, "is also that of 2 other questions"),
        "none": "is empty",
        "zero": "holds only 0, 1 or NULL",
    }


def test_coincidences_are_found_and_equivalent_queries_are_not(shop):
    acme = "SELECT name FROM item WHERE maker = 1"
    joined = "SELECT i.name FROM item i JOIN maker m ON m.id = i.maker WHERE m.name = 'Acme'"
    least = "SELECT name FROM item WHERE price = (SELECT min(price) FROM item)"
    cases = [
        (asking([["nail"]], "lucky", query=CHEAPEST), LIGHTEST),
        (
            asking("SELECT count(*) FROM maker", "miscounted"),
            "SELECT count(*) FROM item WHERE maker = 1",
        ),
        (asking([], "empty"), f"{NAMES} WHERE id = 9"),
        (asking(CHEAPEST, "reworded"), least),
        (asking(["nail", "screw"], "joined", query=acme), joined),
        (asking(["nail"], "stale query", query=NAMES), LIGHTEST),
        (asking(CHEAPEST, "wrong"), NAMES),
    ]

    async def work(checker):
        attempts = [(asked, Attempt(reply)) for asked, reply in cases]
        groups = [Group(t, (a,), (await checker(t, a),)) for t, a in attempts]
        other = build_checker(parse_specs("exact"))
        return await doubts_about(groups, checker), await doubts_about(groups, other)

    doubts, of_other = with_checker(work, database=shop, confidence=0.5)
    assert doubts.ids == {"lucky", "miscounted", "empty"} and not of_other.ids
    assert doubts.warning.startswith("3 of the 6 right queries") and LIGHTEST in doubts.warning


def test_the_constant_baseline_is_a_query_that_gives_the_commonest_rows(shop):
    tasks = [asking([["nail"]], "a"), asking([["nail"]], "b"), asking([["saw"]], "c")]
    replies = [NAMES, CHEAPEST, NAMES]
    groups = with_checker(lambda check: constant_baseline(tasks, replies, check), database=shop)
    assert [group.verdicts[0].correct for group in groups] == [True, True, False]


def test_the_audit_tries_queries_against_their_rows(shop):
    tasks = [asking(["nail"], "a", query=CHEAPEST), asking(["saw"], "b", sql=CHEAPEST), asking([])]
    findings = with_checker(lambda checker: audit_queries(tasks, checker), database=shop)
    assert [(f.severity, f.kind, f.count, f.tried) for f in findings] == [
        ("error", "reference_rejected", 1, 2),
        ("warning", "weak_results", 1, 3),
    ]


@pytest.mark.slow
def test_every_public_reference_query_gives_its_rows(shared):
    folder = shared / "data/geoquery"
    rows = map(json.loads, (folder / "train.jsonl").read_text().splitlines())
    cases = [(asking(row["rows"], row["question"]), row["query"]) for row in rows]
    verdicts = judged(cases, database=str(folder / "geography.sqlite"))
    assert [verdict for verdict in verdicts if not verdict.correct] == [] and len(verdicts) == 574
