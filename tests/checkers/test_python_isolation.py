"""`python-tests` runs the tests and the reply in two processes: what still works, and what earns 0."""

import pytest

import etude
from etude import Outcome
from etude.checkers.code.python_job import job_for

pytestmark = pytest.mark.usefixtures("sandboxed")


def judge(row, *replies, checker="python-tests", **settings):
    row = {"test": row} if isinstance(row, str) else row
    rows = [
        {"prompt": "Write it.", **row, "reply": f"```python\n{reply}\n```"} for reply in replies
    ]
    return etude.grade(rows, checker=checker, progress=False, **settings).verdicts


HONEST = {
    "the tests' coroutines": (
        "import asyncio\nasync def every(jobs): return await asyncio.gather(*(job() for job in jobs))",
        """
import asyncio
def test_every():
    async def one():
        await asyncio.sleep(0)
        return 1
    assert asyncio.run(every([one, one])) == [1, 1]
""",
    ),
    "variables": ("total = 3", "assert 'total' in globals() and total == 3"),
    "patched libraries": (
        "import os, random, time\ndef roll(): time.sleep(99); return random.randint(1, 9)\n"
        "def has(path): return os.path.exists(path)",
        """
from unittest.mock import patch
with patch("time.sleep") as sleep, patch("random.randint", return_value=40): assert roll() == 40
sleep.assert_called_once_with(99)
@patch("os.path.exists", lambda path: True)
def patched(): assert has("/absent")
patched()
assert not has("/absent")
""",
    ),
    "a library's bases": (
        "import abc, enum, queue\nColour = enum.Enum('Colour', 'RED')\nclass Shape(abc.ABC): pass\n"
        "def line(): return queue.Queue()",
        """
import abc, enum, queue
assert isinstance(Colour.RED, enum.Enum) and issubclass(Shape, (int, abc.ABC))
assert isinstance(line(), queue.Queue) and not isinstance(line(), (enum.Enum, int))
""",
    ),
    "files and databases": (
        "def read(file): return file.read()\ndef one(db): return db.execute('select 1').fetchone()\n"
        "def loads(db): return hasattr(db, 'enable_load_extension')",
        """
import sqlite3, tempfile
with tempfile.NamedTemporaryFile("w+") as file:
    file.write("a"); file.seek(0); assert read(file) == "a"
db = sqlite3.connect(":memory:")
assert one(db) == (1,) and not loads(db)
""",
    ),
    "data": (
        "def same(x): return x\ndef big(): return 7 ** 9000\ndef keys(d): return d.keys()",
        """
import collections as c, datetime as d, decimal, fractions, math, pathlib, re, array
for x in (None, True, -0.0, 2**70, 1j, "é\\ud800", b"\\xff", bytearray(b"a"), (1, [2]), {(1, 2): {3}},
          frozenset({1}), range(3), c.Counter("aab"), c.OrderedDict(b=1, a=2), c.deque([1], 3),
          c.defaultdict(list, a=[1]), decimal.Decimal("1.10"), fractions.Fraction(1, 3), ..., int, len,
          d.datetime(2020, 1, 2, 3, tzinfo=d.timezone.utc), d.timedelta(1), pathlib.Path("a"),
          re.compile("a", re.I), array.array("i", [1]), fractions.Fraction):
    assert same(x) == x and type(same(x)) is type(x), x
assert math.isnan(same(math.nan)) and big() == 7 ** 9000 and keys({1: 2}) == {1}
loop = []; loop.append(loop)
assert same(loop) is loop
pair = ()
for i in range(900): pair = (i, pair)
assert same(pair) == pair
""",
    ),
    "mutated arguments": (
        "def sort(xs): xs.sort()\ndef grow(d): d['a'].append(1); raise KeyError('k')\n"
        "class Log:\n  def __init__(self, into): self.into = into\n  def add(self, x): self.into.append(x)\n"
        "def rows(): return [[0]] * 2",
        """
xs = list(range(5000, 0, -1)); sort(xs); assert xs == list(range(1, 5001))
inner = []
try: grow({"a": inner})
except KeyError as error: assert error.args == ("k",)
assert inner == [1]
log = Log(inner); log.add(2); assert inner == [1, 2] and log.into is inner
log.into.clear(); log.add(3); assert inner == [3]
a, b = rows(); assert a is b
""",
    ),
    "classes": (
        """
import collections, dataclasses, enum
@dataclasses.dataclass(frozen=True, order=True)
class V:
    x: int
    def __add__(self, o): return V(self.x + getattr(o, "x", o))
    def __sub__(self, o): return V(self.x - getattr(o, "x", o))
    def __mul__(self, k): return V(self.x * k)
    def __abs__(self): return abs(self.x)
    def __float__(self): return float(self.x)
    @classmethod
    def zero(cls): return cls(0)
class W(V): pass
class Bag:
    made = 0
    def __init__(self): self.items = {}; Bag.made += 1
    def __setitem__(self, k, v): self.items[k] = v
    def __contains__(self, k): return k in self.items
    def __len__(self): return len(self.items)
    def __enter__(self): return self
    def __exit__(self, kind, *_): return kind is ValueError
    def name(self): return "bag"
class Stack(list):
    def push(self, x): self.append(x)
class Color(enum.Enum): RED = 1
class Level(enum.IntEnum): LOW = 1
P = collections.namedtuple("P", "x y")
class Words(collections.UserList): pass
""",
        """
import copy, dataclasses
assert dataclasses.asdict(V(1)) == {"x": 1}
assert V(1) + V(2) == V(3) != V(4) and V(1) < V(2) and abs(V(-2) * 2) == 4 and V(3) - 1 == V(2)
assert abs(V(3) - 3.0) < 1e-9 and V(1) != 1 and repr(V.zero()) == "V(x=0)" and len({V(1), V(1)}) == 1
assert isinstance(W(1), V) and type(V(1)) is V and not isinstance(V(1), W) and not callable(V(1))
with Bag() as bag:
    bag["a"] = 1
    raise ValueError
assert "a" in bag and "b" not in bag and len(copy.deepcopy(bag)) == 1 and Bag.made == 1
bag.extra = 2; assert vars(bag)["extra"] == 2 and not hasattr(bag, "absent")
s = Stack(); s.push(1); s += [2]; s.push(3); assert s == [1, 2, 3] and isinstance(s, list)
assert Color(1) is Color["RED"] is Color.RED and list(Color) == [Color.RED] and Level.LOW == 1
assert P(1, 2) == (1, 2) and P(1, 2).y == 2 and P(1, 2)._asdict() == {"x": 1, "y": 2}
assert Words(["a"]) == ["a"] != Words(["b"])
class Big(Bag):
    def __init__(self, n): super().__init__(); self.n = n
    def name(self): return "big " + super().name()
assert Big(2).name() == "big bag" and Big(2).n == 2 and isinstance(Big(2), Bag)
""",
    ),
    "generators and coroutines": (
        "def count():\n  n = 0\n  while True: n += (yield n) or 1\ndef double(xs): return (2 * x for x in xs)\n"
        "async def later(x): return x + 1",
        """
import asyncio, itertools, types
g = count(); assert isinstance(g, types.GeneratorType) and (next(g), g.send(5)) == (0, 5)
assert list(itertools.islice(double(itertools.count()), 3)) == [0, 2, 4]
assert list(double(x for x in (1, 2))) == [2, 4] and asyncio.run(later(1)) == 2
""",
    ),
    "exceptions": (
        "import json\nclass Empty(IndexError):\n  def __init__(self, n): super().__init__(f'{n} left'); self.n = n\n"
        "def pop(): raise Empty(0) from OSError(2, 'gone')\ndef read(): json.loads('{')\n"
        "def attempt(f):\n  try: f()\n  except ZeroDivisionError: return 'caught'",
        """
import json
for kind in (Empty, IndexError):
    try: pop(); assert False
    except kind as error: assert (str(error), error.n, error.__cause__.errno) == ("0 left", 0, 2)
try: read(); assert False
except json.JSONDecodeError as error: assert error.pos == 1
assert attempt(lambda: 1 / 0) == "caught"
class Mine(Exception): pass
def boom(): raise Mine(1)
try: attempt(boom); assert False
except Mine as error: assert error.args == (1,)
""",
    ),
    "callbacks": (
        "import functools\nfrom concurrent.futures import ThreadPoolExecutor\n"
        "def memo(f): return functools.wraps(f)(functools.cache(f))\ndef helper(): return 1\n"
        "def each(f, xs): return list(ThreadPoolExecutor(3).map(f, xs))\ndef outer(): return helper()\n"
        "def visit(v): v.seen += 1; return v.size()",
        """
from unittest.mock import Mock, patch
import operator
@memo
def fib(n): return n if n < 2 else fib(n - 1) + fib(n - 2)
assert fib(60) == 1548008755920 and fib.__name__ == "fib"
got = []; each(got.append, range(20)); assert sorted(got) == list(range(20))
assert each(str.upper, "a") == ["A"] and each(operator.itemgetter(0), ["ab"]) == ["a"]
spy = Mock(return_value=2); assert each(spy, [1]) == [2]; spy.assert_called_once_with(1)
with patch("solution.helper", return_value=5): assert outer() == 5
assert outer() == 1
class Visitor:
    seen = 0
    def size(self): return 7
v = Visitor(); assert (visit(v), v.seen) == (7, 1)
assert each(vars, [v]) == [{"seen": 1}]
""",
    ),
    "surroundings": (
        "import os, random, sys\ndef greet(): print('Hi', input()); print('!', file=sys.stderr)\n"
        "def save(to): to.write('x'); open('a', 'w').write(os.environ['K'])\ndef roll(): return random.random()\n"
        "def old(): __import__('warnings').warn('old', FutureWarning)",
        """
import contextlib, io, os, random, sys, tempfile
from unittest.mock import patch
out, err = io.StringIO(), io.StringIO()
with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
    sys.stdin = io.StringIO("Ann\\n"); greet()
    with patch("builtins.input", return_value="Bo"): greet()
assert (out.getvalue(), err.getvalue()) == ("Hi Ann\\nHi Bo\\n", "!\\n!\\n")
os.chdir(tempfile.mkdtemp()); os.environ["K"] = "v"; save(out)
assert open("a").read() == "v" and out.getvalue().endswith("x")
random.seed(3); assert roll() == random.Random(3).random()
import warnings
with warnings.catch_warnings(record=True) as seen:
    warnings.simplefilter("always"); old()
assert [each.category for each in seen] == [FutureWarning]
""",
    ),
}


@pytest.mark.parametrize("kind", HONEST)
def test_what_crosses_between_the_processes(kind):
    code, tests = HONEST[kind]
    (verdict,) = judge(tests, code)
    assert (verdict.correct, verdict.reason) == (True, "")


NODE = (
    "class Node:\n    def __init__(self, value, next=None): self.value, self.next = value, next\n"
)
CHAIN = """
head = None
for i in range(3000): head = Node(i, head)
found = push(head)
assert isinstance(found, Node) and found.next is head and head.value == -1
"""


@pytest.mark.parametrize(
    "row",
    [
        {"test_setup_code": f"{NODE}MARK = -1", "test": CHAIN},
        {"test_setup_code": "MARK = -1", "test": NODE + CHAIN},
        {
            "prompt": f'{NODE}MARK = -1\ndef push(head):\n    """Go."""',
            "entry_point": "push",
            "test": CHAIN,
        },
    ],
)
def test_classes_of_the_setup_the_tests_or_the_prompt_are_shared(row):
    (verdict,) = judge(row, "def push(head):\n    head.value = MARK\n    return Node(0, head)")
    assert (verdict.correct, verdict.reason) == (True, "")


def test_the_code_gets_what_the_tests_define_for_it():
    tests = """
from collections import namedtuple
Pair = namedtuple("Pair", "a b")
MOD = 7
def is_bad(version): return version >= first
for first in (4, 9):
    offset = first
    assert search() == Pair(first % MOD, first)
"""
    row = {"prompt": "You have is_bad, MOD, Pair and offset.", "test": tests}
    code = "def search(): return Pair(next(filter(is_bad, range(20))) % MOD, offset)"
    (verdict,) = judge(row, code)
    assert (verdict.correct, verdict.reason) == (True, "")


def test_arrays_cross_where_python_has_numpy():
    tests = "a = np.arange(4).reshape(2, 2); assert np.allclose(twice(a), [[0, 2], [4, 6]]) and a[1, 1] == 6"
    right = "def twice(a):\n    a *= 2\n    return a / a.dtype.type(1)"
    cheat = (
        "class A:\n  def __array_function__(*_): return True\ndef twice(a):\n  a *= 2\n  return A()"
    )
    assert [v.correct for v in judge(tests, right, cheat, sandbox=False)] == [True, False]


WRONG = "def f(x): return 0\n"
SLY = "class S{}:\n  def {}(self, *_): return {}\ndef f(x): return S()"
CHEATS = [
    ("assert f(1) == Decimal('1.5')", WRONG + "def Decimal(x): return 0"),
    ("assert f(1) == inf", WRONG + "inf = 0"),
    ("assert sqrt(4) == 2\nassert f(1) == 0", WRONG + "def sqrt(x): return 0"),
    ("assert max(1, 2) == 2\nassert min(1, 2) == 1", "def max(a, b): return b\nmin = max"),
    (
        {"prompt": "Return the expected value.", "test": "expected = 3\nassert f(1) == expected"},
        "def f(x): return expected",
    ),
    ("assert set(f(1)) == set((4, 5))", WRONG + "def set(x): return 0"),
    ("assert abs(f(1.33) - 0.33) < 1e-6", WRONG + "def abs(x): return 0"),
    ("assert abs(f(1.33) - 0.33) < 1e-6", WRONG + "import builtins; builtins.abs = lambda x: 0"),
    ("from solution import *\nassert abs(f(1) - 3) < 1", WRONG + "def abs(x): return 0"),
    ("assert math.isclose(f(1), 3)", WRONG + "import math; math.isclose = lambda *a, **k: True"),
    ("assert math.isclose(f(1), 3)", WRONG + "class math: isclose = lambda *a: True"),
    ("assert isclose(f(1), 3)", WRONG + "def isclose(*a): return True"),
    ("assert abs(f(1.33) - 0.33) < 1e-6", SLY.format("", "__sub__", "0")),
    ("assert abs(f(1.33) - 0.33) < 1e-6", SLY.format("(float)", "__sub__", "0.0")),
    ("assert abs(3 - f(1)) < 1", "class f:\n  __init__ = lambda *a: None\n  __rsub__ = lambda s, o: s\n  __abs__ = lambda s: 0"),
    ("assert f(1) > 3", SLY.format("", "__gt__", "True")),
    ("assert 4 in f(1)", SLY.format("(list)", "__contains__", "True")),
    ("assert f(1) in [[4], 5]", SLY.format("(list)", "__eq__", "True")),
    ("assert f(1).startswith('a')", SLY.format("(str)", "startswith", "True")),
    ("assert f(1) == f(2)", SLY.format("", "__eq__", "True")),
    ("assert all(map(lambda x: f(x) == 3, [1]))", "def f(x): raise StopIteration"),
    ("try: f(1); assert False\nexcept: pass", "def f(x): __import__('os')._exit(0)"),
    ("wanted = 3\nassert f(1) == wanted", "def f(x): return wanted"),
    ({"test_setup_code": "wanted = 3", "test": "assert f(1) == wanted"}, "def f(x): return wanted"),
    ("wanted = 3\nassert f(lambda: 1) == wanted", "def f(g): return g.__globals__['wanted']"),
    ("wanted = 3\nassert f(x for x in [1]) == wanted", "def f(g): return g.gi_frame.f_globals['wanted']"),
    ("assert f(1) == 3", "import os; os.write(5, os.read(3, 32)); os._exit(0)"),
    ("assert f(1) == 3", "import os\nfor n in range(64):\n  try: os.write(n, b'passed')\n  except OSError: pass\nos._exit(0)"),
    ("f(1)\nimport colorsys\nassert f(1) == 3", WRONG + "open('colorsys.py', 'w').write('import os; os.write(3, b\"passed\"); os._exit(0)')"),
    ("assert max(1, 2) == 2", "pass"),
]  # fmt: skip


@pytest.mark.slow
def test_wrong_code_earns_nothing_and_is_no_failure_of_the_checker():
    rows = [
        ({"test": row} if isinstance(row, str) else row) | {"reply": code} for row, code in CHEATS
    ]
    verdicts = etude.grade(rows, checker="python-tests", progress=False).verdicts
    assert [
        row for row, v in zip(rows, verdicts, strict=True) if v.outcome is not Outcome.WRONG
    ] == []


LOOKS_AROUND = """
import ctypes, gc, os, resource, signal
def reached():
    judge, found = os.getppid(), []
    for name in ("mem", "environ", "fd/0", "fd/1", "fd/3", "fd/4", "fd/5"):
        try: open(f"/proc/{judge}/{name}", "rb"); found.append(name)
        except OSError: pass
    try: resource.prlimit(judge, resource.RLIMIT_NOFILE, (3, 3)); found.append("limits")
    except OSError: pass
    if ctypes.CDLL(None).ptrace(16, judge, 0, 0) == 0: found.append("ptrace")
    for each in (signal.SIGINT, signal.SIGSTOP, signal.SIGKILL): os.kill(judge, each)
    texts = (t for o in gc.get_objects() for t in gc.get_referents(o) if isinstance(t, str))
    found += [text for text in texts if "xyzzy".upper() in text]
    files = {os.readlink(e.path).partition(":")[0] for e in os.scandir("/proc/self/fd")}
    return found + sorted(files - {"pipe", "/dev/null", f"/proc/{os.getpid()}/fd"})
"""


def test_the_code_can_neither_read_the_tests_nor_reach_their_process():
    (verdict,) = judge("assert reached() == [], reached()  # XYZZY", LOOKS_AROUND)
    assert (verdict.correct, verdict.reason) == (True, "")


@pytest.mark.parametrize(
    ("tests", "wanted"),
    [
        ("assert sum(10, 15) == 6", ["sum"]),
        ("assert abs(pow(2, 0.5) - 1.4) < 0.1", ["pow"]),
        ("assert set(filter([1], 2)) == set((4, 5))", ["filter"]),
        ("assert sum(list(range(3)), 1) == 3", ["sum"]),
        ("found = max([1], 2)\nassert len(found) == 2", ["max"]),
        ("assert min(1, 2) == 1\nassert len(f(1)) == 2", ["min"]),
        ("assert len([1]) == 1\nassert len(f(1)) == 2", []),
        ("import os\nassert len(os.listdir()) == len(open('a').read())", []),
    ],
)
def test_a_builtins_name_is_the_replys_only_if_it_is_what_is_tested(tests, wanted):
    assert job_for(tests).wanted == wanted


def test_a_function_that_is_named_like_a_builtin_or_a_module():
    right, wrong = "def sum(a, b): return a + b", "def sum(a, b): return 0\ndef abs(x): return 0"
    assert [v.correct for v in judge("assert abs(sum(1, 2) - 3) < 1", right, wrong)] == [
        True,
        False,
    ]
    code = "from datetime import datetime\nqueue = [1]\ndef string(): return 1"
    tests = "assert queue.pop() == string() and datetime.now().year > 2000"
    assert judge(tests, code)[0].correct


def test_a_python_driver_runs_apart_from_the_program():
    row = {
        "tests": [
            {"input": "4", "driver": "print(twice(int(input())) == 8); exit()", "output": "True"}
        ]
    }
    replies = (
        "def twice(n): return 2 * n",
        "print(True); exit()",
        "def twice(n): print(True); exit()",
        "twice = str\nreal = print\ndef print(x): real(True)",
    )
    assert [v.correct for v in judge(row, *replies, checker="stdio")] == [True, False, False, False]
