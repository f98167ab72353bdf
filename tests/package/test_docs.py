"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import runpy
import shutil
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
TUTORIAL = ROOT / "docs" / "tutorial.md"
BENCHMARKS = ROOT / "benches" / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md")), BENCHMARKS]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)


def name(page):
    return page.relative_to(ROOT).as_posix()


def run_examples(page):
    """Runs a page's blocks in one namespace, as a reader's session would. Yields after each."""
    text, namespace = page.read_text(), {"__name__": "example"}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start(1))
        if re.search(r"^>>> ", block[1], re.MULTILINE):
            test = doctest.DocTestParser().get_doctest(block[1], {}, page.name, str(page), line)
            test.globs = namespace  # not a copy, so that earlier functions see later assignments
            assert runner.run(test, clear_globs=False).failed == 0
        else:
            exec(compile("\n" * line + block[1], str(page), "exec"), namespace)
        yield


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page != TUTORIAL and BLOCK.search(page.read_text())],
    ids=name,
)
def test_examples_run(page, tmp_path, monkeypatch, request):
    if "DATABASE_URL" in page.read_text():
        monkeypatch.setenv("DATABASE_URL", request.getfixturevalue("postgres_url"))
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples" / "kubernetes", "examples/kubernetes")
    shutil.copytree(ROOT / "examples" / "slurm", "examples/slurm")
    assert list(run_examples(page))


def test_the_tutorial_starts_real_processes_and_leaves_none_running(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    this = psutil.Process()
    earlier = set(this.children())
    running = [len(set(this.children()) - earlier) for _ in run_examples(TUTORIAL)]
    assert (max(running), running[-1]) == (2, 0)


def anchors(page):
    titles = re.findall(r"^#+ (.*)$", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", FENCED.sub("", page.read_text())):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    readme = README.read_text()
    others = [name(page) for page in PAGES if page != README]
    assert [other for other in others if f"({other})" not in readme] == []


def test_the_benchmark_notes_cover_every_benchmark_that_make_bench_runs():
    described = BENCHMARKS.read_text()
    commands = runpy.run_path(str(ROOT / "benches" / "run_all.py"))["BENCHMARKS"]
    scripts = [command.split()[0] for command in commands]
    assert [script for script in scripts if f"`{script}" not in described] == []
