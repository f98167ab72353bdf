"""What-if questions about elastic gangs and accounts."""

import pytest

import fairpack as fp
from fairpack.sim import what_if
from support.commands import fairpack


def cluster_with(min_count):
    """Racks a and b have one and three of a gang's four copies."""
    cluster = fp.Cluster()
    cluster.add_nodes(
        fp.Node(id, {"cpu": 1000}, meta={"rack": id[0]}) for id in ("a1", "b1", "b2", "b3")
    )
    group = fp.Group("w", 4, {"cpu": 1000}, min_count=min_count)
    cluster.submit(fp.Job("train", [group], "batch", "ana", gang=True), now=0)
    return cluster


def counts(work):
    return [(each.job, each.count) for each in work]


def test_an_elastic_gang_that_keeps_its_minimum_is_not_stranded():
    outcome = what_if(cluster_with(min_count=2), lose="rack=a")
    assert (outcome.ok, outcome.waiting_after) == (True, 1)
    assert counts(outcome.shrunk) == [("train", 1)]
    assert "cpu" in outcome.shrunk[0].why


@pytest.mark.parametrize(("min_count", "rack"), [(2, "b"), (None, "a")])
def test_a_gang_below_its_minimum_is_stranded_whole(min_count, rack):
    outcome = what_if(cluster_with(min_count), lose=f"rack={rack}")
    assert (counts(outcome.stranded), outcome.shrunk) == ([("train", 4)], [])


def test_each_loss_tells_shrunk_from_stranded():
    a, b = what_if(cluster_with(min_count=2), lose_any="rack").losses
    assert (counts(a.shrunk), counts(a.stranded)) == ([("train", 1)], [])
    assert (counts(b.shrunk), counts(b.stranded)) == ([], [("train", 4)])


def test_scaling_below_the_minimum_names_it():
    with pytest.raises(fp.InputError, match="min_count is 2, which is more than the count of 1"):
        what_if(cluster_with(min_count=2), scale={"train": 1})


@pytest.mark.parametrize(
    ("user", "limit", "why"),
    [
        ("lab", {"quota": {"cpu": 3000}}, "account lab's quota of cpu is 3000"),
        ("ana", {"max_running": 3}, "user ana's max_running is 3"),
    ],
)
def test_the_reason_says_whose_limit_it_is(user, limit, why):
    cluster = fp.Cluster(fp.Config(users=[fp.User("ana", parent="lab"), fp.User(user, **limit)]))
    cluster.add_nodes(fp.Node("n1", {"cpu": 8000}))
    web = fp.Job("web", [fp.Group("main", 4, {"cpu": 1000})], user="ana")
    [stranded] = what_if(cluster, submit=web).stranded
    assert stranded.why == f"{why}, which it would exceed"


def test_the_command_shows_what_shrinks(tmp_path):
    cluster_with(min_count=2).save(tmp_path / "state.db")
    shown = fairpack("what-if", "--state", tmp_path / "state.db", "--lose", "a1").stdout
    assert shown.startswith("Nothing stranded")
    assert "train.w" in shown.partition("Shrunk")[2]
