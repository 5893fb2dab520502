import re
import runpy
from pathlib import Path

import pytest

import etude
from etude import experimental

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", read(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")]), ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", read(page)):
        target = page.parent / name if name else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (name, anchor)


def test_the_site_and_the_readme_list_every_page_in_one_order():
    home, *in_site = re.findall(r'"(\w+\.md)"', read(ROOT / "zensical.toml"))
    in_readme = re.findall(r"\| \[[^]]+\]\(docs/(\w+\.md)\) \|", read(ROOT / "README.md"))
    assert sorted([home, *in_site]) == sorted(page.name for page in DOCS.glob("*.md"))
    assert in_readme == in_site


def test_the_reference_is_current():
    pages = runpy.run_path(str(ROOT / "scripts/api_reference.py"))["pages"]()
    stale = [name for name, text in pages.items() if read(DOCS / name) != text]
    assert not stale, "Run: python scripts/api_reference.py"


def test_the_reference_describes_every_public_name():
    sections = dict(re.findall(r"(?ms)^### `(\w+)`\n(.*?)(?=^##|\Z)", read(DOCS / "api.md")))
    assert sorted(sections) == sorted([*etude.__all__, *experimental.__all__])
    for name, section in sections.items():
        description = re.sub(r"(?ms)^```.*?^```", "", section).strip()
        assert not description.startswith(("|", "A subclass of")), f"{name} has no docstring"


def test_the_architecture_names_only_files_that_exist():
    paths = re.findall(r"`([\w/]+\.py)`", read(DOCS / "architecture.md"))
    assert paths
    folders = [ROOT, ROOT / "src/etude", ROOT / "src/etude/engine"]
    assert not [path for path in paths if not any((folder / path).exists() for folder in folders)]


def test_the_examples_page_includes_a_file_of_every_example():
    included = re.findall(r'(?m)^--8<-- "examples/(.+)"$', read(DOCS / "examples.md"))
    included += re.findall(r"`examples/(\w+\.ipynb)`", read(DOCS / "examples.md"))
    examples = [path.name for path in (ROOT / "examples").glob("[a-z]*")]
    assert sorted(path.split("/")[0] for path in included) == sorted(examples)
