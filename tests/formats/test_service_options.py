"""The options of services, in every format."""

import pytest

import fairpack as fp
from fairpack.formats.files import read_config
from support.job_files import SYNTAXES, assert_is_refused, written

ROLLING = {
    "count": 3,
    "drain_parallel": 2,
    "min_available": 0,
    "max_surge": 1,
    "scale_down": "worst",
    "canaries": 2,
    "auto_promote": True,
    "health_deadline": "10m",
    "auto_revert": True,
}
SERVICE = {"id": "web", "type": "service"}


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize("options", [ROLLING, {"stop_first": True, "health_deadline": 90}])
def test_every_option_is_read(load, syntax, options):
    jobs = load(f"jobs.{syntax}", written(syntax, SERVICE | options))
    assert jobs == [fp.Job("web", [fp.Group("main", **options)])]


def test_an_empty_cell_is_the_default_and_zero_is_not(load):
    jobs = load("jobs.csv", "id,Min Available,Drain Parallel,Scale Down\na,,,\nb,0,0,Worst")
    assert [job.groups[0] for job in jobs] == [
        fp.Group("main"),
        fp.Group("main", min_available=0, drain_parallel=0, scale_down="worst"),
    ]


@pytest.mark.parametrize("syntax", SYNTAXES)
@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("min_available", "50%", "must be a number"),
        ("max_surge", 0.5, "whole number"),
        ("scale_down", "wrost", 'did you mean "worst"'),
        ("auto_revert", "maybe", "true or false"),
        ("health_deadline", "soon", "duration"),
        ("min_available", 2, "count"),
        ("auto_promote", True, "canaries"),
        ("auto_revert", True, "health_deadline"),
        ("canaries", -1, "-1"),
    ],
)
def test_a_refusal_names_file_line_and_field(syntax, field, value, cause):
    assert_is_refused(syntax, SERVICE | {field: value}, field, cause)


@pytest.mark.parametrize(
    ("name", "content", "value"),
    [
        ("config.toml", 'assume_healthy_after = "2m"', "2m"),
        ("config.toml", 'assume_healthy_after = "never"', None),
        ("config.yaml", "assume_healthy_after: 0", 0),
        ("config.json", '{"assume_healthy_after": null}', None),
    ],
)
def test_assume_healthy_after(load, name, content, value):
    assert load(name, content) == fp.Config(assume_healthy_after=value)


def test_a_bad_assume_healthy_after_has_its_line():
    with pytest.raises(fp.FileError, match=r"c.yaml:2: assume_healthy_after: .*duration"):
        read_config("c.yaml", "strategy: spread\nassume_healthy_after: soon")
