"""Plans for a scattered cluster are checked, carried out, and compared with exhaustive search."""

from typing import NamedTuple

from support.move_checker import Question, check, require
from support.move_search import fewest_moves_to_start, most_emptied
from support.scattered_clusters import MIN_AGE, Scattered

FEW_MOVES = 3
MOST_ROUNDS = 200
MOST_REPEATS = 30


class Consolidation(NamedTuple):
    gain: int
    bound: int
    optimum: int
    optimum_without_filling: int  # among plans that put no work on an empty node that was named


class Fit(NamedTuple):
    is_gang: bool
    fewest: int | None  # None if `FEW_MOVES` are not enough
    moves: int | None  # of the plan, or None if it makes no room
    is_found_within_few: bool  # with `max_moves=FEW_MOVES`


def ask(case, question):
    """The plan, which has been checked, and the layout that it leaves."""
    goal, max_moves, nodes, job = question
    plan = case.cluster.rebalance(goal, max_moves, nodes=nodes, job=job, min_age=MIN_AGE)
    return plan, check(case.layout(), question, plan, case.waiting(job) if job else ())


def draw_question(case, goal):
    random, names = case.random, [node.id for node in case.cluster.nodes()]
    nodes = random.sample(names, random.randint(1, len(names))) if random.random() < 0.3 else None
    return Question(goal, random.choice([1, 2, 3, 4, 6, 100, 100]), nodes)


def carry_out(case, plan, planned):
    """Exits and health checks come in a random order. It must end in the planned layout."""
    cluster, random = case.cluster, case.random
    cluster.move(plan.moves, case.now)
    origins, events = {}, []
    for _ in range(MOST_ROUNDS):
        played = cluster.schedule(case.now)
        for allocation in played.placed:
            case.inherit(allocation)
            origins[allocation.id] = allocation.moved_from
        require(all(a.reason == "moved" for a in played.stopped), "other work is stopped")
        events += [(cluster.finish, a.id) for a in played.stopped]
        events += [(cluster.mark_healthy, a.id) for a in played.placed if a.status == "running"]
        if not events and played.due != case.now:
            break
        case.now += 1
        random.shuffle(events)
        for _ in range(min(len(events), random.randint(1, 3))):
            call, allocation = events.pop()
            events += [(cluster.mark_healthy, a.id) for a in call(allocation, now=case.now) or ()]
    undone = [move for move in cluster.moves() if move.status != "done"]
    require(not undone, f"{undone} are not done")
    reached = {
        origins.get(work.id) or work.id: (work.node, sorted(work.devices))
        for work in case.layout().work
        if origins.get(work.id, "was there") is not None
    }
    wanted = {work.id: (work.node, sorted(work.devices)) for work in planned.work}
    require(reached == wanted, f"it ends in {reached}, and not in {wanted}")
    case.now += MIN_AGE
    cluster.schedule(case.now)


def repeat(seed, goal):
    """Carries out plans until one has no moves, and returns those that had some."""
    case, plans = Scattered(seed), []
    if goal == "relieve" or case.random.random() < 0.1:
        case.measure()
    question = draw_question(case, goal)
    for _ in range(MOST_REPEATS):
        plan, planned = ask(case, question)
        if not plan.moves:
            return plans
        plans.append(plan)
        carry_out(case, plan, planned)
        if case.used:
            case.report_again()
    require(False, "asking again comes to no end")


def consolidate(seed):
    case = Scattered(seed)
    question, layout = draw_question(case, "consolidate"), case.layout()
    plan, _ = ask(case, question)
    named = question.nodes or list(layout.sites)
    best = most_emptied(layout, named, question.max_moves, may_fill=True)
    plain = best
    if set(named) - layout.in_use():
        plain = most_emptied(layout, named, question.max_moves, may_fill=False)
    require(plan.bound >= best, f"its bound is {plan.bound}, and {best} can be emptied")
    require(plan.gain <= plain, "the search has missed its plan")
    return Consolidation(plan.gain, plan.bound, best, plain)


def fit(seed):
    """None if no job was found that waits."""
    case = Scattered(seed)
    if not (job := case.add_waiting_job()):
        return None
    fewest = fewest_moves_to_start(case.layout(), case.waiting(job), FEW_MOVES)
    short, _ = ask(case, Question("fit", FEW_MOVES, job=job))
    require(fewest is not None or not short.gain, "the search has missed its plan")
    plan, planned = ask(case, Question("fit", 100, job=job))
    if plan.gain:
        carry_out(case, plan, planned)
        require(not case.waiting(job), "the job still waits")
    moves = len(plan.moves) if plan.gain else None
    return Fit(case.jobs[job].gang, fewest, moves, bool(short.gain))
