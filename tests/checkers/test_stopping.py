import pytest
from helpers import task

from etude.checkers.specs import parse_specs
from etude.checkers.stopping import stops_at_run_on


@pytest.mark.parametrize(
    ("checkers", "answers", "labels", "stops"),
    [
        (["number"], ["45"], [], True),
        (["choice"], [], [], True),
        (["exact"], ["red"], [], True),
        (["exact"], [], ["red", "blue"], True),
        (["exact"], [], [], False),
        (["exact"], ["User: Hi\nAssistant: Hello"], [], False),
        (["number"], ["#### 4\nQuestion: 5 * 6?\n#### 30"], [], False),
        (["number", "regex:Question"], ["45"], [], False),
        ([], [], [], False),
    ],
)
def test_a_reply_is_stopped_only_where_nothing_reads_on(checkers, answers, labels, stops):
    assert stops_at_run_on(parse_specs(checkers), labels, task("2 + 2?", *answers)) == stops
