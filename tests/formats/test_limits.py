import gzip

import pytest

import fairpack as fp
from fairpack.formats.text import read_text
from fairpack.units import MIB

LAUGHS = "x-0: &a0 ha\n" + "".join(f"x-{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 30))
MERGES = "x-0: &a0 {a: b}\n" + "".join(
    f"x-{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 50)
)
CHAIN = "x-0: &a0 []\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
PAST = {
    "aliases": ("yaml", lambda: LAUGHS, "aliases expand"),
    "merges": ("yaml", lambda: MERGES, "aliases expand"),
    "long text": ("yaml", lambda: f"- &a {'x' * MIB}\n" + "- *a\n" * 1000, "aliases expand"),
    "nested aliases": ("yaml", lambda: CHAIN, "64 levels"),
    "nested YAML": ("yaml", lambda: "[" * MIB, "64 levels"),
    "nested blocks": ("yaml", lambda: "- " * MIB, "64 levels"),
    "directives": ("yaml", lambda: "%TAG !a! b\n" * 1000, "%TAG"),
    "large YAML": ("yaml", lambda: "#" * (32 * MIB + 1), "32 MiB"),
    "nested JSON": ("json", lambda: "[" * MIB, "64 levels"),
    "nested payload": ("json", lambda: f'{{"id":1,"payload":{"[" * 99}{"]" * 99}}}', "64 levels"),
    "JSON values": ("json", lambda: "[" + "0," * 10_000_001, "10,000,000 values"),
    "JSON digits": ("json", lambda: f"[{'9' * MIB}]", "too many digits"),
    "nested TOML": ("toml", lambda: "a = " + "[" * MIB, "64 levels"),
    "dotted TOML": ("toml", lambda: "a." * MIB + "a = 1", "64 levels"),
    "TOML digits": ("toml", lambda: f"id = 0x{'f' * 9999}", "too large"),
    "lines": ("csv", lambda: "id\n" + "a\n" * 2_000_000, "2,000,000 lines"),
    "cells": ("csv", lambda: "id,cpu\n" + "," * 25_000_000, "25,000,000 cells"),
    "columns": ("csv", lambda: "id,cpu" + "," * 20_000, "16,384 columns"),
    "long cell": ("csv", lambda: "id\n" + "a" * MIB, "too long"),
}


@pytest.mark.parametrize("case", PAST)
def test_input_past_a_limit_is_refused(refusal, case):
    syntax, make, cause = PAST[case]
    error = refusal(f"jobs.{syntax}", make())
    assert cause in error.cause
    assert len(str(error)) < 600


def test_the_size_limit_holds_after_decompression(refusal):
    assert "128 MiB" in refusal("jobs.csv.gz", gzip.compress(b"a" * MIB) * 10_000).cause


def test_the_size_limit_is_exact(tmp_path):
    path = tmp_path / "file"
    path.write_text("abc")
    assert read_text(path, limit=3) == "abc"
    with pytest.raises(fp.FileError, match="limit"):
        read_text(path, limit=2)
