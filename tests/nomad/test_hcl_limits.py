"""Files that are hostile or damaged are refused with a `FileError`, never anything worse."""

import random
import re
import threading
from contextlib import suppress
from pathlib import Path

import pytest

import fairpack as fp

pytestmark = pytest.mark.filterwarnings("ignore::fairpack.errors.FairpackWarning")

JOBS = Path(__file__).parent / "jobs"


def job(expression, top=""):
    return f'job "j" {{\n datacenters = [jsonencode({expression})]\n}}\n{top}'


def chain(first, step, length):
    lines = [f"l{i + 1} = {step.replace('@', f'local.l{i}')}" for i in range(length)]
    return job(f"local.l{length}", "locals {\n" + "\n".join([f"l0 = {first}", *lines]) + "\n}")


def loops(inner):
    return (
        "[for a in range(1000) : [for b in range(1000) : [for c in range(1000) : " + inner + "]]]"
    )


DYNAMIC = 'dynamic "group" {\nfor_each = range(1000)\ncontent {\n'
BIG = 'format("%100000s", "")'
HOSTILE = {
    "brackets": job("[" * 100_000 + "]" * 100_000),
    "blocks": "a {\n" * 100_000,
    "signs": job("!" * 100_000 + "true"),
    "conditionals": job("true ? 1 : " * 100_000 + "1"),
    "templates": job('"${' * 50_000 + "1" + '}"' * 50_000),
    "directives": job('"' + "%{if true}" * 50_000 + '"'),
    "splats": job("1" + "[*]" * 100_000),
    "chain of locals": chain("1", "@", 5000),
    "nested by locals": chain("1", "[@]", 100),
    "doubled text": chain('"x"', '"${@}${@}"', 60),
    "doubled list": chain("1", "[@, @]", 60),
    "loops": job(loops("1")),
    "loops under try": job(f"try({loops('can(1 / 0)')}, 1)"),
    "loops of library calls": job(loops('md5("")')),
    "loops of patterns": job(loops('regex_replace("a", "\\\\w+", "")')),
    "rescanning pattern": job(f'regex_replace({BIG}, " *x| ", "")'),
    "dynamic blocks": 'job "j" {\n' + DYNAMIC * 4 + "}\n}\n" * 4 + "}",
    "range": job("range(1e12)"),
    "product": job("setproduct(" + "range(1000), " * 9 + ")"),
    "width": job('format("%99999999999d", 1)'),
    "replace": job(f'replace({BIG}, " ", {BIG})'),
    "indent": job('indent(1e12, "a\\nb")'),
    "size": "#" * (3 << 20),
    "json": '{"TaskGroups": ' + "[" * 500 + "]" * 500 + "}",
}


@pytest.mark.parametrize("name", HOSTILE)
def test_past_a_limit_is_refused_even_on_a_small_stack(name, tmp_path):
    (tmp_path / "j").write_text(HOSTILE[name])
    refusals = []

    def load():
        try:
            fp.nomad.load_job(tmp_path / "j")
        except fp.FileError as error:
            refusals.append(error.cause)

    usual = threading.stack_size(512 * 1024)
    thread = threading.Thread(target=load)
    thread.start()
    threading.stack_size(usual)
    thread.join()
    assert re.search("limit|at most", refusals[0])


def test_large_real_use_is_within_the_limits(tmp_path):
    group = (
        'labels = ["g${group.key}"]\ncontent {\ntask "t" {\nresources { cpu = 1 + group.key }\n}\n}'
    )
    (tmp_path / "j").write_text(
        f'job "j" {{\ndynamic "group" {{\nfor_each = range(1000)\n{group}\n}}\n}}'
    )
    groups = fp.nomad.load_job(tmp_path / "j").groups
    assert [group.resources["cpu"] for group in groups] == list(range(1, 1001))


ATOMS = [
    *["0", "1", "-1", "2.5", "1e308", "-9e18", "9223372036854775807", "true", "null", "[]", "{}"],
    *[
        '""',
        '"é"',
        '"a,b"',
        '"%d%[9]s"',
        '"%5.3"',
        '"(a"',
        '"10.0.0.0/8"',
        "[1, 2]",
        "{a = 1}",
        "meta.x",
    ],
]
FUNCTIONS = """abs ceil log max parseint pow signum chunklist coalesce coalescelist compact concat
contains distinct element flatten index keys length lookup merge range setintersection setproduct
setunion slice sort values zipmap chomp format formatlist indent join regex_replace replace split
strlen substr title trim try can convert jsondecode yamldecode csvdecode base64decode cidrhost
cidrsubnet dirname"""
FORMS = ["(@ + @)", "(@ % @)", "(@ / @)", "(@ == @)", "(@ ? @ : @)", "(@)[@]", "(@)[*].a", "[@, @]"]
FORMS += ["[for k, v in @ : @]", "{for v in @ : @ => v...}", '"a ${~ @} %{if @ ~} b%{endif}"']
FORMS += [f"{name}({', '.join('@' * n)})" for name in FUNCTIONS.split() for n in (1, 2, 3)]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.5:
        return rng.choice(ATOMS)
    return re.sub("@", lambda _: expression(rng, depth - 1), rng.choice(FORMS))


def test_random_expressions(tmp_path):
    rng = random.Random(1)
    calls = [re.sub("@", lambda _: expression(rng, 2), rng.choice(FORMS)) for _ in range(6000)]
    (tmp_path / "j").write_text(
        job("[" + ",\n".join(f"can({call})" for call in calls) + "]"), "utf-8"
    )
    (outcomes,) = fp.nomad.load_job(tmp_path / "j").datacenters
    assert outcomes.count("true") > 300
    assert outcomes.count("false") > 300


def test_damaged_files(tmp_path):
    rng = random.Random(2)
    files = [
        re.findall(r'"[^"\n]*"|\w+|\s+|.', path.read_text()) for path in sorted(JOBS.iterdir())
    ]
    loaded = 0
    for _ in range(600):
        tokens = list(rng.choice(files))
        words = [i for i, token in enumerate(tokens) if not token.isspace()]
        tokens[rng.choice(words)] = rng.choice([rng.choice(ATOMS), rng.choice(tokens)])
        (tmp_path / "j").write_text("".join(tokens), "utf-8")
        with suppress(fp.FileError):
            fp.nomad.load_job(tmp_path / "j")
            loaded += 1
    assert 10 < loaded < 590
