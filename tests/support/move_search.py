"""Exhaustive searches over the sequences of moves in which each fits while its old copy runs."""

from itertools import combinations

from support.layouts import Layout, Work

_HAS_RULES = (
    lambda demand: demand.limits,
    lambda demand: demand.static_ports or demand.dynamic_ports,
    lambda demand: demand.gpu,
    lambda demand: demand.filters,
)


def successors(layout, targets, movable=None):
    for work in layout.work if movable is None else movable:
        if not work.pins:
            others = [node for node in targets if node != work.node]
            for node, devices in layout.places(work.demand, others):
                yield layout.moved(work, node, devices)


def by_moves(layout, most_moves):
    """Every layout that so many moves can reach, with their number, the nearest first."""
    level = [layout]
    for moves in range(most_moves + 1):
        yield from ((moves, each) for each in level)
        if moves < most_moves:
            reached = (after for each in level for after in successors(each, layout.sites))
            level = list({after.work: after for after in reached}.values())


def _unlike_places(layout, demand, nodes):
    """While no work leaves, a node's devices of one model and load are as good as each other."""
    places = {}
    for node, devices in layout.places(demand, nodes):
        loads = layout.device_loads(node) if devices else {}
        kinds = sorted((layout.sites[node].devices[number], loads[number]) for number in devices)
        places.setdefault((node, *kinds), (node, devices))
    return places.values()


def can_start(layout, demands, nodes=None):
    """Whether there is an arrangement of these new copies. Equal ones must be adjacent."""

    def extend(layout, at, nodes):
        if at == len(demands):
            return True
        is_alike = demands[at + 1 : at + 2] == demands[at : at + 1]
        return any(
            extend(
                layout.added(Work(-1, demands[at], node, devices)),
                at + 1,
                everywhere[everywhere.index(node) :] if is_alike else everywhere,
            )
            for node, devices in _unlike_places(layout, demands[at], nodes)
        )

    everywhere = list(layout.sites if nodes is None else nodes)
    return extend(layout, 0, everywhere)


def fewest_moves_to_start(layout, demands, most_moves):
    """None if so many are not enough."""
    reached = by_moves(layout, most_moves)
    return next((moves for moves, each in reached if can_start(each, demands)), None)


def most_emptied(layout, named, most_moves, *, may_fill):
    """The largest fall in the number of `named` nodes that are in use.

    With `may_fill`, work may go to those of them that are empty.
    """
    empty = set(named) - layout.in_use()
    for size in range(len(named), len(empty), -1):
        for chosen in map(set, combinations(named, size)):
            if (may_fill or empty <= chosen) and _can_empty(layout, chosen, most_moves):
                return size - len(empty)
    return 0


def _can_empty(layout, chosen, most_moves):
    targets = [node for node in layout.sites if node not in chosen]
    seen = set()

    def leaving(layout):
        return [work for work in layout.work if work.node in chosen and work.keeps_node_in_use]

    def search(layout, spare_moves):
        """`spare_moves` are left for the work of other nodes, which may be in the way."""
        if layout.work in seen:
            return False
        seen.add(layout.work)
        if not (left := leaving(layout)):
            return True
        if any(search(after, spare_moves) for after in successors(layout, targets, left)):
            return True
        others = [work for work in layout.work if work.node not in chosen] if spare_moves else []
        return any(search(after, spare_moves - 1) for after in successors(layout, targets, others))

    left = leaving(layout)
    if len(left) > most_moves or any(work.pins for work in left):
        return False
    for at in range(len(left[0].demand.amounts)):
        if sum(w.demand.amounts[at] for w in left) > sum(layout.free(n)[at] for n in targets):
            return False
    return _has_final_layout(layout, chosen, left) and search(layout, most_moves - len(left))


def _has_final_layout(layout, chosen, leaving):
    """Whether all the work fits the other nodes, in any order. It spares most hopeless searches."""
    targets = [node for node in layout.sites if node not in chosen]
    pinned = tuple(work for work in layout.work if work.pins)
    for work in leaving:
        if not any(Layout(layout.sites, (*pinned, work)).places(work.demand, targets)):
            return False
    # Work on a closed node may stay there, so it is left out.
    loose = [
        work.demand
        for work in layout.work
        if not work.pins and (work.node in chosen or layout.sites[work.node].is_open)
    ]
    bare = Layout(layout.sites, pinned)
    loose.sort(key=lambda d: (-d.gpu, -sum(d.amounts), d.job or "", d.group or ""))
    # Work with rules is most often what does not fit, and that shows much sooner without the rest.
    parts = [[d for d in loose if test(d)] for test in _HAS_RULES]
    parts += [[demand._replace(gpu=0) for demand in loose], loose]
    return all(can_start(bare, part, targets) for part in parts)
