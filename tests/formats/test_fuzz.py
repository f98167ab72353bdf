"""Seeded and quick. FAIRPACK_FUZZ=100 makes each test that many times longer."""

import math
import os
import random
from datetime import timedelta
from fractions import Fraction

import pytest

import fairpack as fp
from fairpack import _core
from fairpack.formats import values
from fairpack.formats.files import read_config, read_jobs, read_nodes
from fairpack.messages.wording import duration

ROUNDS = int(os.environ.get("FAIRPACK_FUZZ", "1"))
SEEDS = {
    "jobs.csv": 'Title\nid,count,Memory (GiB),gpu,model,constraints\na,2,"1,5",0.5,T4|A,a = b\n',
    "nodes.csv": "sn;cpu_milli;gpu;meta.rack;reserved_ports;allow_swap\nn;8 000;2;r;22|80;no\n",
    "jobs.yaml": "x-a: &a {cpu: 1}\njobs:\n- id: a\n  groups:\n    g: {<<: *a, payload: [1, *a]}\n"
    "  constraints: [distinct_hosts]\n---\nid: b\nreschedule: {delay: 1h}\n",
    "nodes.json": '{"nodes": [{"id": "a", "gpu": 1, "meta": {"v": 1.10}, "dynamic_ports": [1, 2]},'
    '\n{"id": 2, "devices": [{"unhealthy": [0]}], "resources": {"memory": "1Gi"}}]}',
    "jobs.toml": '[[jobs]]\nid = """a"""\n[[jobs.groups]]\nname = \'g\'\n"cpu" = 1_0 # c\n'
    "payload = {a.b = [1979-05-27 07:32:00, [], {c = 1.5}], d = 1}\n[[jobs]]\nid = 2\n",
    "config.toml": 'preemption = true\n[admission]\ncpu = "reclaim"\n[users.a]\nquota.cpu = 1\n',
}
PIECES = [
    *"\n\n\t ,;:.=-#&*!|<>[]{}\"'\\019eé\xa0\x85\u2028\ufeff٣",
    *("null", "true", "{}", "[]", "1e999", "nan", "id", "groups", "jobs", "resources", "---\n"),
]
READERS = {"jobs": read_jobs, "nodes": read_nodes, "config": read_config}


def mutate(rng, text):
    for _ in range(rng.randint(1, 3)):
        start, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        piece = rng.choice([rng.choice(PIECES), text[other : other + rng.randrange(20)], ""])
        text = text[:start] + piece + text[start + rng.choice([0, 0, 1, 3, 8]) :]
    return text


@pytest.mark.filterwarnings("ignore::fairpack.errors.FairpackWarning")
@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_is_read_or_refused_with_a_line(tmp_path, name):
    rng, path, outcomes = random.Random(name), tmp_path / name, set()
    for _ in range(400 * ROUNDS):
        text = mutate(rng, SEEDS[name])
        path.write_bytes(text.encode())
        try:
            loaded = READERS[path.stem](path)
        except fp.FileError as error:
            outcomes.add("refused")
            errors = [error]
        else:
            outcomes.add("read")
            errors = [loaded.error("", i, ("groups", 0, "count")) for i in range(len(loaded.items))]
        assert all(1 <= error.line <= len(f"{text} ".splitlines()) for error in errors), text
    assert outcomes == {"read", "refused"}


def test_a_normalised_number_keeps_its_value():
    rng = random.Random(1)
    for _ in range(3000 * ROUNDS):
        plain = f"{rng.uniform(0, 10 ** rng.randrange(9)):_.{rng.randrange(5)}f}"
        point, group = rng.choice([".,", ",.", ", ", ".'", ",\u202f"])
        written = plain.replace(".", point).replace("_", rng.choice([group, ""]))
        assert float(values.normalise_number(written, point)) == float(plain)
        try:
            assert float(values.normalise_number(written, None)) == float(plain)
        except fp.InputError:
            assert len(written) <= 7 and written[-4] in ".,"


def test_sizes_agree_with_exact_arithmetic():
    rng = random.Random(2)
    units = {"B": 1, "kB": 10**3, "Ki": 2**10, "MB": 10**6, "mib": 2**20, "G": 10**9, "TiB": 2**40}
    for _ in range(3000 * ROUNDS):
        number = f"{rng.uniform(0, 10 ** rng.randrange(7)):.{rng.randrange(8)}f}"
        unit = rng.choice(list(units))
        exact = Fraction(number) * units[unit] / 2**20
        text = number + rng.choice(["", " "]) + unit
        assert _core.amount("memory", text) == math.ceil(exact), text
        assert _core.amount("memory", text, round_up=False) == math.floor(exact), text


def test_durations_agree_with_timedelta():
    rng = random.Random(3)
    units = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "ms": "milliseconds"}
    for _ in range(2000 * ROUNDS):
        parts = {unit: rng.randrange(4000) / 4 for unit in rng.sample(list(units), 2)}
        text = rng.choice(["", " "]).join(f"{count}{unit}" for unit, count in parts.items())
        expected = timedelta(**{units[unit]: count for unit, count in parts.items()})
        assert _core.seconds(text) == pytest.approx(expected.total_seconds())


def test_a_written_duration_reads_back_to_its_two_largest_units():
    assert [duration(n) for n in (0.9, 59, 3600, 3659, 5400, 90_061)] == [
        *("0s", "59s", "1h", "1h", "1h30m", "1d1h")
    ]
    rng = random.Random(5)
    for _ in range(1000 * ROUNDS):
        seconds = rng.randrange(10 ** rng.randrange(1, 9))
        assert seconds * 0.96 <= _core.seconds(duration(seconds)) <= seconds


def test_any_text_is_a_finite_quantity_or_an_input_error():
    rng = random.Random(4)
    pieces = [*"0159..+- eEPTdhmsµGiBk_,٣\0\ud800", "inf", "nan", "cores", "9" * 20, "0" * 40]
    readers = [_core.seconds, *(lambda v, r=r: _core.amount(r, v) for r in ("cpu", "disk", "gpu"))]
    for _ in range(5000 * ROUNDS):
        text = "".join(rng.choices(pieces, k=rng.randrange(7)))
        for read in readers:
            try:
                assert 0 <= read(text) < math.inf, text
            except fp.InputError as error:
                assert error.cause.startswith("must be"), text
