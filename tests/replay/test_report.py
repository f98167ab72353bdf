import json
import re
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.commands import fairpack

HOSTILE = "<img src=x onerror=alert(1)>\"'&</title></style>" + "w" * 200
ACCOUNT = f"lab {HOSTILE}"
# Frames the page at a phone's width and at a desk's, and writes down what the browser made of it.
PROBE = """<!doctype html><pre id=out></pre><script>
for (const width of [360, 1400]) {
  const frame = Object.assign(document.createElement("iframe"), {width, src: "report.html"});
  frame.onload = () => {
    const page = frame.contentDocument, root = page.documentElement;
    const drawn = [...page.querySelectorAll("svg polyline, svg path, .bar div")]
      .filter(mark => mark.getBoundingClientRect().width > 0).length;
    out.append(`overflow=${root.scrollWidth - root.clientWidth} drawn=${drawn > 3}\\n`);
  };
  document.body.append(frame);
}
</script>"""


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)

    def assert_inert(self):
        assert not {"script", "img", "iframe"} & set(self.tags)
        assert [value for name, value in self.attributes if name in ("src", "href")] == ["data:,"]
        assert not any(name.startswith("on") for name, _ in self.attributes)


@pytest.fixture
def replay_report(tmp_path):
    trace = fp.sim.synthetic_trace(200, users=6)
    jobs = [replace(job, user=HOSTILE) if job.user == "u1" else job for job in trace.jobs]
    trace = replace(trace, jobs=jobs, name=HOSTILE)
    users = [
        fp.User(HOSTILE, guarantee={"cpu": 16_000}, parent=ACCOUNT),
        fp.User(ACCOUNT, max_running=3),
    ]
    config = fp.Config(fair_share=fp.FairShare(usage_half_life="1h"), users=users)
    runs = [
        fp.sim.replay(trace, policy="fcfs", rebalance_every="never"),
        fp.sim.replay(trace, config=config, name=HOSTILE),
    ]
    fp.sim.write_report(tmp_path / "report.html", runs)
    return tmp_path / "report.html"


def write_plan(cli, nodes):
    sizes = {"cpu": 4000, "memory": 4096}
    jobs = [
        {"id": HOSTILE, "count": nodes + 1, "cpu": 3000},
        {"id": "huge", "cpu": 9000},
    ]
    fleet = [{"id": f"{at}{HOSTILE}", **sizes} for at in range(nodes)]
    Path("all.json").write_text(json.dumps({"nodes": fleet, "jobs": jobs}))
    cli("plan", "--nodes", "all.json", "all.json", "--report", "report.html", code=1)
    return Path("report.html").resolve()


@pytest.fixture
def plan_report(cli):
    return write_plan(cli, 4)


def write_rebalance(cli, nodes):
    """Each node is a quarter full, so three in four can be emptied."""
    fleet = [{"id": f"{at}{HOSTILE}", "cpu": 4000} for at in range(nodes)]
    jobs = [{"id": HOSTILE, "count": nodes, "cpu": 1000}]
    Path("all.json").write_text(json.dumps({"nodes": fleet, "jobs": jobs}))
    files = "--nodes", "all.json", "all.json", "--strategy", "spread"
    shown = cli("rebalance", *files, "--max-moves", 30, "--report", "report.html").stdout
    assert Page("report.html").texts.count(shown.splitlines()[0]) == 2  # The title and the heading.
    return Path("report.html").resolve()


@pytest.fixture
def rebalance_report(cli):
    return write_rebalance(cli, 4)


@pytest.fixture
def large_rebalance_report(cli):
    return write_rebalance(cli, 1200)


@pytest.fixture
def what_if_report(cli):
    """Every part of the page at once."""
    fleet = [
        {"id": f"{at}{HOSTILE}", "cpu": 4000, "meta": {HOSTILE: f"{at // 3}"}} for at in range(5)
    ]
    jobs = [{"id": HOSTILE, "count": 3, "cpu": 3000}, {"id": "one", "cpu": 100}]
    Path("all.json").write_text(json.dumps({"nodes": fleet, "jobs": jobs}))
    question = "--lose", f"0{HOSTILE}", "--lose-any", HOSTILE, "--lose-any", "node", "--grow"
    cli("what-if", "--nodes", "all.json", "all.json", *question, "--report", "report.html", code=1)
    return Path("report.html").resolve()


@pytest.fixture
def chromium(chromium_program, tmp_path):
    options = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        "--disable-dev-shm-usage",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--allow-file-access-from-files",
        "--enable-logging=stderr",
        "--dump-dom",
    ]
    options += [f"--user-data-dir={tmp_path / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]

    def load(path):
        """The page as loaded, and what it wrote to the console."""
        done = subprocess.run(
            [chromium_program, *options, path.as_uri()],
            capture_output=True,
            text=True,
            timeout=120,
            check=True,
        )
        return done.stdout, [line for line in done.stderr.splitlines() if ":CONSOLE" in line]

    return load


def test_replays_stand_side_by_side_and_names_stay_text(replay_report):
    page = Page(replay_report)
    page.assert_inert()
    titles = {
        "Utilisation",
        "Queue",
        "Shares against guarantees",
        "Prices",
        "Wait distribution",
        "Nodes",
    }
    assert titles | {"fcfs", HOSTILE, f"user {HOSTILE}"} <= set(page.texts)
    assert page.attributes.count(("aria-label", "jobs waiting over time")) == 2
    assert sum("dashed" in value for name, value in page.attributes if name == "class") == 1


def test_a_plan_shows_its_nodes_and_why_work_waits(plan_report):
    page = Page(plan_report)
    page.assert_inert()
    assert page.texts.count("3 of 4 cores") == 4
    assert {"does not fit now", f"{HOSTILE}.main", f"3{HOSTILE}"} <= set(page.texts)
    assert any(text.startswith("cpu: needs 9000") for text in page.texts)


def test_a_large_plan_has_a_square_for_each_node(cli):
    page = Page(write_plan(cli, 60))
    page.assert_inert()
    assert page.attributes.count(("class", "node s6")) == 60
    assert ("title", f"0{HOSTILE}: cpu 75%, memory 0%") in page.attributes


def test_a_rebalance_shows_each_node_before_and_after(rebalance_report):
    page = Page(rebalance_report)
    page.assert_inert()
    counts = [page.texts.count(text) for text in ("25%", "0%", "100%", "emptied, 1 out", "3 in")]
    assert counts == [4, 3, 1, 3, 1]
    assert {"4 → 1", f"3{HOSTILE}"} <= set(page.texts)


def test_a_large_rebalance_has_two_squares_for_each_node(large_rebalance_report):
    page = Page(large_rebalance_report)
    page.assert_inert()
    squares = [value for name, value in page.attributes if name == "title"]
    before, after = (
        [int(re.search(r"(\d+)%$", title)[1]) for title in side]
        for side in (squares[:1200], squares[1200:])
    )
    assert (before, len(after), sum(after)) == ([25] * 1200, 1200, 25 * 1200)
    assert after[:30] == [0] * 30
    assert page.attributes.count(("class", "node emptied")) == 30 + 1  # One is the legend's.


@pytest.mark.parametrize(
    ("report", "conclusion"),
    [
        ("replay_report", r"With .* jobs wait \w+ on average, .* with fcfs"),
        ("plan_report", "2 copies must wait"),
        ("rebalance_report", "3 nodes can be emptied with 3 moves.*"),
        ("what_if_report", "Of 2 values of .*, 2 cannot be lost .* Services cannot grow.*"),
    ],
)
def test_a_page_has_its_conclusion_then_its_assumptions_then_the_charts(
    report, conclusion, request
):
    path = request.getfixturevalue(report)
    Page(path).assert_inert()
    text = path.read_text()
    assert re.fullmatch(conclusion, re.search("<h1>(.*?)</h1>", text)[1])
    places = [text.index(part) for part in ("<h1>", "<h2>", "Not modelled: ", '<div class="bar"')]
    assert places == sorted(places)
    assert text[places[1] :].startswith("<h2>Assumptions")


@pytest.mark.parametrize(
    "report",
    [
        "replay_report",
        "plan_report",
        "rebalance_report",
        "large_rebalance_report",
        "what_if_report",
    ],
)
def test_a_browser_loads_it_without_errors_wide_and_narrow(report, request, chromium):
    probe = request.getfixturevalue(report).with_name("probe.html")
    probe.write_text(PROBE)
    page, console = chromium(probe)
    assert console == []
    assert re.findall(r"overflow=\d+ drawn=\w+", page) == ["overflow=0 drawn=true"] * 2


def test_the_browser_would_tell_of_an_error(replay_report, chromium):
    broken = replay_report.read_text().replace('points="', 'points="nan,', 1)
    replay_report.write_text(broken)
    probe = replay_report.with_name("probe.html")
    probe.write_text(PROBE)
    assert "attribute points" in chromium(probe)[1][0]


def test_a_report_shows_accounts_past_use_and_limits(replay_report):
    page = Page(replay_report)
    assert {"Accounts", "Shares of accounts", "Limits in the way"} <= set(page.texts)
    assert page.texts.index(ACCOUNT) < page.texts.index(f"  {HOSTILE}")
    assert {f"account {ACCOUNT}'s max_running", "peak past use"} <= set(page.texts)
    assert any(value.startswith("past ") for name, value in page.attributes if name == "class")


def test_all_users_are_counted_and_are_named_plainly_under_their_accounts(tmp_path):
    def texts(jobs, *options):
        log, page = tmp_path / "log.csv", tmp_path / "page.html"
        log.write_text("user,account,cores,submit,runtime\n" + "".join(f"{j},0,9\n" for j in jobs))
        fairpack("replay", log, "--nodes", "1x2", "--report", page, *options)
        return Page(page).texts

    shown = texts(["ana,lab,1", "bo,lab,64"])
    assert shown[shown.index("users") - 1] == "2"
    assert "2 jobs of 2 users" in fairpack("replay", tmp_path / "log.csv", "--nodes", "1x2").stdout
    shown = texts(["dee,imaging,2", "dee,lab,1"], "--accounts")
    assert shown.count("  dee") == 2
    assert "imaging/dee" in shown
