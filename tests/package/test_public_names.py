"""Public names are kept for good, so adding one is a decision and removing one is a break.

`public_names.txt` lists them all, and `released/` what each release had. To add what is new:

    PYTHONPATH=tests python tests/package/test_public_names.py
"""

import hashlib
import sys
from pathlib import Path

import click
import pytest

from fairpack.cli import main
from support.public_api import broken, public_lines

PINNED = Path(__file__).with_name("public_names.txt")
RELEASED = Path(__file__).with_name("released")
# The SHA-256 of each release's list, which was written by that release and never changes.
DIGESTS = {"122f730": "368f36cddd6110c0bd08837d320e4f1120985ff2923f39d0f19ef8fdf40590a7"}


def lines_of(path):
    return set(path.read_text().splitlines())


def update(path):
    """Add new names and parameters to the list. It refuses to drop or to alter any."""
    pinned = lines_of(path)
    present = public_lines(pinned)
    if lost := broken(pinned, present):
        sys.exit("\n".join(["These are public, and must keep working:", *lost]))
    path.write_text("".join(f"{line}\n" for line in sorted(present)))


@pytest.mark.parametrize("release", DIGESTS)
def test_all_that_a_release_had_still_works(release):
    listed = RELEASED / release / "public_names.txt"
    assert hashlib.sha256(listed.read_text().encode()).hexdigest() == DIGESTS[release]
    assert broken(lines_of(listed), public_lines(lines_of(listed))) == []


def test_the_public_names_are_the_pinned_ones():
    assert public_lines(lines_of(PINNED)) == lines_of(PINNED)


@pytest.mark.parametrize(
    ("new", "is_compatible"),
    [
        ("f(a, b=1, *, c=2)", True),
        ("f(a, b=1, d=3, *, e=4, c=2, **more)", True),
        ("f(a, d=3, b=1, *, c=2)", False),
        ("f(a, b=1, *, c=2, d)", False),
        ("f(a, *, b=1, c=2)", False),
        ("f(a, b=2, *, c=2)", False),
        ("f(a, b, *, c=2)", False),
        ("f(a, b=1, *, c=3)", False),
        ("f(z, b=1, *, c=2)", False),
        ("f(a, /, b=1, *, c=2)", False),
        ("f(a, b=1)", False),
        ("f", False),
        ("g(a, b=1, *, c=2)", False),
    ],
)
def test_parameters_may_only_be_appended_with_defaults(new, is_compatible):
    assert (broken(["f(a, b=1, *, c=2)"], [new]) == []) == is_compatible


@pytest.mark.parametrize(
    "gone",
    ["fairpack.Plan.cost", "from fairpack.models import Plan", "fairpack.Cluster.node(node, x)"],
)
def test_updating_the_list_drops_nothing(tmp_path, gone):
    (path := tmp_path / "names.txt").write_text(before := f"{gone}\n")
    with pytest.raises(SystemExit) as caught:
        update(path)
    assert str(caught.value).splitlines()[1:] == [gone]
    assert path.read_text() == before


def test_every_command_has_an_example_in_its_help():
    context = click.Context(main)
    for name in main.list_commands(context):
        assert f"fairpack {name}" in main.get_command(context, name).help


if __name__ == "__main__":
    update(PINNED)
