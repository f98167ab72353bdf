"""Every vector level, with and without the indexes, chooses as a plain exhaustive scan does."""

import numpy as np
import pytest

import fairpack as fp
from fairpack import _core

NAMES = ("cpu", "memory", "disk", "licence")
UNIT = 18 << 18
PER_WEIGHT = UNIT // 25 + 1
RACK, ZONE = "${meta.rack}", "${meta.zone}"


@pytest.fixture(
    params=[(level, indexes) for level in _core.simd_levels() for indexes in ("on", "off")],
    ids="-".join,
)
def tuning(request, monkeypatch):
    monkeypatch.setenv("FAIRPACK_SIMD", request.param[0])
    monkeypatch.setenv("FAIRPACK_INDEXES", request.param[1])
    assert _core.simd_level() == request.param[0]


def ten_to(x):
    """The engine's approximation, step by step in 32-bit floats."""
    x = np.minimum(x, np.float32(1))
    root = np.float32(0.0062319813)
    for coefficient in (0.030156981, 0.16632584, 0.5755639, 1):
        root = np.float32(coefficient) + x * root
    return (root * root) * (root * root)


class Plain:
    """Scores every node for every ask, and remembers nothing but what is free."""

    def __init__(self, rng, count, strategy, alike=False):
        sizes = rng.choice([8000, 16_000, 64_000], (count, 2)) if not alike else 16_000
        self.usable = np.zeros((count, 4), np.int64)
        self.usable[:, :2] = sizes - (0 if alike else rng.integers(0, 500, (count, 2)))
        self.usable[:, 2] = rng.integers(1000, 9000, count)
        self.usable[:, 3] = rng.integers(0, 4, count) * (rng.random(count) < 0.3)
        self.usable[rng.integers(count, size=3), 1] = 0
        self.free, self.strategy = self.usable.copy(), strategy
        self.gpus = np.where(np.arange(4) < rng.integers(0, 5, (count, 1)), 1000, -1)
        self.racks, self.zones = rng.integers(0, 23, count), rng.integers(0, 3, count)
        self.open = np.ones(count, bool)
        self.cluster = fp.Cluster(fp.Config(strategy=strategy))
        self.cluster.add_nodes(self.node(at) for at in range(count))

    def node(self, at):
        # Odd devices are of another model, so that a rule on the model splits a node.
        models = ["AB"[index % 2] for index in np.flatnonzero(self.gpus[at] >= 0)]
        return fp.Node(
            str(at),
            resources=dict(zip(NAMES, self.usable[at].tolist(), strict=True)),
            devices=[fp.Device("gpu", model=model) for model in models],
            meta={"rack": int(self.racks[at]), "zone": int(self.zones[at])},
        )

    def fits(self, ask):
        left = self.free - ask
        with np.errstate(divide="ignore"):
            scale = np.where(self.usable > 0, np.float32(1) / self.usable.astype(np.float32), 0)
        tens = ten_to(np.maximum(left[:, :2], 0).astype(np.float32) * scale[:, :2].astype("f4"))
        total = ((tens[:, 0] + tens[:, 1]) + np.float32(32)).astype(np.float64) - 32
        fit = 20 - total if self.strategy == "binpack" else total - 2
        return np.maximum(fit * 2**18, 0).astype(np.int64), (left >= 0).all(axis=1) & self.open

    def place(self, ask, allowed=True, extra=0, gpu=0, model=None):
        score, fits = self.fits(ask)
        usable = self.gpus >= min(gpu, 1000)
        if model is not None:
            usable &= np.arange(4) % 2 == "AB".index(model)
        wanted = max(gpu // 1000, 1) if gpu else 0
        fits &= allowed & (usable.sum(axis=1) >= wanted)
        if not fits.any():
            return None, ()
        node = int(np.where(fits, score + extra, np.iinfo(np.int64).min).argmax())
        devices = sorted(np.flatnonzero(usable[node]).tolist(), key=lambda at: self.gpus[node, at])
        self.take(node, ask, devices[:wanted], gpu, 1)
        return node, tuple(sorted(devices[:wanted]))

    def take(self, node, ask, devices, gpu, sign):
        self.free[node] -= sign * ask
        self.gpus[node, list(devices)] -= sign * min(gpu, 1000)


def draw_ask(rng):
    return rng.integers(0, [4000, 4000, 400, 2]) * (rng.random(4) < [0.95, 0.95, 0.7, 0.1])


@pytest.mark.parametrize(
    ("strategy", "shapes", "alike"),
    [("binpack", 9, False), ("binpack", 0, False), ("binpack", 0, True), ("spread", 40, False)],
)
def test_rows_through_a_long_churn(tuning, strategy, shapes, alike):
    rng = np.random.default_rng(shapes + alike)
    plain = Plain(rng, 1100 if alike else 450, strategy, alike)
    repeated, live, refused = [draw_ask(rng) for _ in range(shapes)], [], 0
    for step in range(260):
        gpu, model = rng.choice([0, 0, 0, 250, 600, 1000, 2000]), rng.choice([None, None, "B"])
        zone, prefer = rng.choice([None, None, None, 1]), rng.integers(450, size=step % 9 // 8 * 5)
        count = rng.integers(1, 40)
        asks = [
            repeated[rng.integers(shapes)] if rng.random() < bool(shapes) * 0.85 else draw_ask(rng)
            for _ in range(count)
        ]
        rules = [fp.Constraint("${device.model}", "=", model)] if model else []
        rules += [fp.Constraint(ZONE, "!=", zone)] if zone else []
        resources = dict(zip(NAMES, np.array(asks).T, strict=True)) | {"gpu": gpu / 1000}
        rows = plain.cluster.place(resources, rules, prefer=prefer.astype(str), now=0)
        bonus = np.isin(np.arange(len(plain.free)), prefer) * 50 * PER_WEIGHT
        for ask, id, node, devices in zip(asks, rows.ids, rows.nodes, rows.devices, strict=True):
            expected = plain.place(ask, plain.zones != zone, bonus, gpu, model)
            assert (None if node is None else int(node), devices) == expected
            live += [] if node is None else [(id, int(node), ask, devices, gpu)]
            refused += node is None

        leaving = min(len(live), rng.integers(60 if step > 170 else 6))
        gone = [live.pop(rng.integers(len(live))) for _ in range(leaving)]
        plain.cluster.finish([id for id, *_ in gone], now=0)
        for _, *allocation in gone:
            plain.take(*allocation, -1)
        node = rng.integers(len(plain.free))
        plain.open[node], plain.zones[node] = rng.random() < 0.7, rng.integers(3)
        plain.cluster.set_node_mode(str(node), "eligible" if plain.open[node] else "ineligible", 0)
        plain.cluster.update_nodes(plain.node(node))
        if step % 10 == 0:
            with plain.cluster.trial() as cluster:
                cluster.add_nodes(fp.Node("extra", {"cpu": 4000, "memory": 4000}))
                cluster.place({"cpu": rng.integers(1, 3000, 50), "memory": 700}, now=0)
    assert len(live) > 300
    assert refused > 0


@pytest.mark.parametrize("strategy", ["binpack", "spread"])
def test_groups_with_limits_and_soft_terms(tuning, strategy):
    rng = np.random.default_rng(7)
    plain = Plain(rng, 600, strategy)
    for number in range(36):
        count, ask, service = int(rng.integers(2, 130)), draw_ask(rng), number % 2 == 0
        limit, hosts, even, aimed, liked = rng.random(5) < [0.4, 0.2, 0.4, 0.3, 0.3]
        weight, prefer = int(rng.choice([3, 50])), rng.integers(600, size=number % 3)
        group = fp.Group(
            "g",
            count,
            dict(zip(NAMES, ask.tolist(), strict=True)),
            constraints=[fp.Constraint(RACK, "distinct_property", 4)] * int(limit)
            + [fp.Constraint(operator="distinct_hosts")] * int(hosts),
            spreads=[fp.Spread(RACK, weight)] * int(even)
            + [fp.Spread(ZONE, 10, {"0": 50})] * int(aimed),
            affinities=[fp.Affinity(RACK, "<", 6, 12), fp.Affinity(ZONE, "=", 2, -7)] * int(liked),
            prefer=prefer.astype(str),
        )
        job = fp.Job(str(number), [group], type="service" if service else "batch")
        plain.cluster.submit(job, now=0)
        placed = plain.cluster.schedule(now=0).placed

        copies, expected = np.zeros(600, np.int64), []
        for _ in range(count):
            in_rack = np.bincount(plain.racks, copies)[plain.racks].astype(np.int64)
            in_zone = np.where(plain.zones == 0, *np.bincount(plain.zones > 0, copies, 2))
            extra = (
                np.isin(np.arange(600), prefer) * 50 * PER_WEIGHT
                + liked * PER_WEIGHT * (12 * (plain.racks < 6) - 7 * (plain.zones == 2))
                - even * weight * PER_WEIGHT * in_rack
                + aimed * (10 * PER_WEIGHT * (count / 2 - in_zone)).astype(np.int64)
                - service * (copies > 0) * (UNIT * (copies + 1) // count)
            )
            node, _ = plain.place(ask, ~(limit & (in_rack >= 4)) & ~(hosts & (copies > 0)), extra)
            if node is None:
                break
            copies[node] += 1
            expected.append(str(node))
        assert placed.columns()["node"].tolist() == expected

        if len(expected) < count or number % 3 == 0:
            plain.cluster.stop(job.id, now=0)
            plain.cluster.finish(plain.cluster.schedule(now=0).stopped.ids, now=0)
            plain.free += copies[:, None] * ask


@pytest.mark.parametrize(("strategy", "noise"), [("binpack", 0), ("binpack", 2000), ("spread", 3)])
def test_a_deep_capacity_index_chooses_as_the_scan_does(monkeypatch, strategy, noise):
    """The tree grows from one level to three, by splitting and by being rebuilt."""
    chosen = []
    for indexes in ("on", "off"):
        monkeypatch.setenv("FAIRPACK_INDEXES", indexes)
        rng, cluster = np.random.default_rng(noise), fp.Cluster(fp.Config(strategy=strategy))
        ids, nodes = np.empty(0, np.int64), []
        for step in range(24):
            count = [700, 2000, 18_000][step // 4] if step in (0, 4, 8) else 5
            sizes = rng.choice([8000, 32_000], (count, 2)) - rng.integers(
                noise + 1, size=(count, 2)
            )
            cluster.add_nodes(
                fp.Node(f"{step}-{at}", {"cpu": cpu, "memory": memory})
                for at, (cpu, memory) in enumerate(sizes.tolist())
            )
            cpu, memory = rng.integers(1, 9000, (2, 3000))
            rows = cluster.place({"cpu": cpu, "memory": memory}, now=0)
            ids = rng.permutation(np.append(ids, rows.ids[rows.ids >= 0]))
            cluster.finish(ids[:600], now=0)
            nodes += rows.nodes.tolist()
        chosen.append(nodes)
    assert chosen[0] == chosen[1]
    assert None in chosen[0]
    assert len(set(chosen[0])) > 10_000


OBSTACLES = {
    "gpu": lambda at: {"resources": {"gpu": (0.25, 0.7, 0.75, 2)[at % 4]}},
    "disk": lambda at: {"resources": {"disk": 2000 + 7 * (at % 99)}},
    "constraint": lambda at: {"constraints": [fp.Constraint(RACK, "=", at % 2 * 3)]},
    "port": lambda at: {"ports": [fp.Port("http", 80 + at % 3)]},
    "affinities": lambda at: {
        "affinities": [fp.Affinity(RACK, "<", 2**bit, 3 - bit or -30) for bit in range(5)]
        + [fp.Affinity(ZONE, "=", 1, 7)]
    },
}


@pytest.mark.parametrize("obstacle", OBSTACLES)
def test_trees_of_the_nodes_that_suit_a_demand_choose_as_the_scan_does(monkeypatch, obstacle):
    """The fullest nodes will not do, and which they are changes as work ends and nodes change."""

    def node(at, rng):
        size = {"cpu": 64_000 - int(rng.integers(999)), "memory": 128_000, "disk": 9000}
        meta = {"rack": int(rng.integers(12)), "zone": int(rng.integers(3))}
        return fp.Node(str(at), size, devices=[fp.Device("gpu", 4)], meta=meta)

    def job(at, rng):
        group = OBSTACLES[obstacle](at)
        ask = dict(zip(("cpu", "memory"), rng.integers(1, 9000, 2).tolist(), strict=True))
        group["resources"] = ask | group.get("resources", {})
        return fp.Job(str(at), [fp.Group("g", **group)], "batch")

    chosen = []
    for indexes in ("on", "off"):
        monkeypatch.setenv("FAIRPACK_INDEXES", indexes)
        rng, cluster, nodes = np.random.default_rng(1), fp.Cluster(), []
        cluster.add_nodes(node(at, rng) for at in range(2500))
        for step in range(30):
            cluster.submit([job(200 * step + at, rng) for at in range(200)], now=0)
            nodes += cluster.schedule(now=0).placed.columns()["node"].tolist()
            cluster.finish(rng.choice(cluster.allocations().ids, 30), now=0)
            cluster.update_nodes(node(at, rng) for at in rng.choice(2500, 20, replace=False))
            cluster.add_nodes(node(2500 + step, rng))
        chosen.append(nodes)
    assert chosen[0] == chosen[1]
    assert len(chosen[0]) > 4000


def test_an_unknown_level_is_refused(monkeypatch):
    monkeypatch.setenv("FAIRPACK_SIMD", "mmx")
    with pytest.raises(fp.InputError, match=r"FAIRPACK_SIMD: this CPU has .*portable"):
        fp.Cluster()
