"""Carries out steps on a cluster and its twins, keeps the model in step, and runs the checks."""

import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import fairpack as fp
from simulation import checks, streams
from simulation.draw_jobs import floor_is_too_high
from simulation.event_log import HAS_EVENTS, Call, EventLog
from simulation.model import Model
from simulation.movable import may_be_stale
from simulation.moves import Proposal
from simulation.records import pick_of
from simulation.row_requests import Placing, Row
from simulation.script import Failure
from simulation.twins import QUESTIONS, TWINS

HAS_DEPLOYMENTS = hasattr(fp.Cluster, "deployment")
HAS_REASONS = hasattr(fp.Rows, "why")
MOST_ROUNDS_TO_SETTLE = 1000
# Prices may ask for rounds for days. After this many empty ones, the clock jumps by a day.
MOST_IDLE_ROUNDS = 12
DAY = 86400
# After any other call, a job may no longer fit the room that moves have made for it.
LEAVE_ROOM_AS_PLANNED = (
    *("schedule", "gc", "finish", "mark_healthy", "place", "submit", "stop", "add_nodes"),
    *QUESTIONS,
)


@dataclass
class Report:
    """A job's `deployment` before and after a call."""

    job: Any
    call: str
    before: Any
    after: Any
    was_whole: bool
    old_spec: Any
    old_stable: Any
    began_at: float  # the earliest among its groups


@dataclass
class MoveUpdate:
    """What `moves` lists, and what has just happened."""

    listing: list
    ended: list  # the moves that were not over in the last listing
    played: Any = None  # the round
    rows: Any = ()  # those that `place` placed
    call: Any = None  # the call to `move`
    is_cancelled: bool = False


class Runner:
    """Each public method is a kind of `Step`."""

    def __init__(self, config, twins=(), situations=None, transcript=None):
        self.model = Model(config, situations)
        self.collections = []
        self.cluster = fp.Cluster(config, on_collect=self.collections.append)
        self.twins = {name: TWINS[name](config) for name in twins}
        self.transcript = transcript
        self.log = EventLog(config.retention) if HAS_EVENTS else None
        self.calls = 0
        self.started, self.stopped = [], []  # for the control plane to take
        self.proposal = None
        self._warnings = warnings.catch_warnings()

    def __enter__(self):
        self._warnings.__enter__()
        warnings.filterwarnings("ignore", ".*(guarantee|topology)", fp.FairpackWarning)
        return self

    def __exit__(self, *error):
        self._warnings.__exit__(*error)
        for twin in self.twins.values():
            twin.close()

    def run(self, step):
        self.model.now = max(self.model.now, step.at)
        try:
            getattr(self, step.call)(*step.arguments)
        except fp.FairpackError as error:
            raise Failure(f"{step.call} raised {type(error).__name__}", error) from error
        self._forget_collected()
        if self.model.moves.live:
            self._read_moves()

    def _check(self, event, subject):
        for check in checks.BY_EVENT[event]:
            for detail in check(self, subject):
                raise Failure(check.__name__, detail)

    def _call(self, method, *arguments, **keywords):
        """One call on the main cluster, and the same on each twin."""
        self.calls += 1
        if self.transcript:
            self.transcript.call(method, arguments, keywords)
        passes = len(self.collections)
        try:
            answer = _comparable(getattr(self.cluster, method)(*arguments, **keywords))
        except fp.InputError:
            self._check_no_events("a refused call")
            self._refuse_on_twins(method, arguments, keywords)
            raise
        if self.transcript:
            self.transcript.answer(method, answer)
        collected = [node for each in self.collections[passes:] for node in each.nodes]
        call = Call(method, arguments, keywords, answer, collected)
        if self.log:
            if "now" in keywords:
                self.log.advance(keywords["now"], collects=method == "gc")
            self.log.read(self.cluster)
            self._check("call", call)
        for name, twin in self.twins.items():
            self._repeat_on_twin(name, twin, call)
        self.model.has_input |= method not in ("schedule", "gc", *QUESTIONS)
        if method not in ("schedule", "gc", "finish", "mark_healthy", *QUESTIONS):
            self.model.evictions_since_input.clear()
        if method not in LEAVE_ROOM_AS_PLANNED:
            self.model.moves.excuse_room()
        return answer

    def _repeat_on_twin(self, name, twin, call):
        method, arguments, keywords, answer, _ = call
        if method == "schedule" and twin.skips_round(self.model.now):
            theirs = ([], [], *answer[2:])
        elif method == "rebalance" and keywords["job"] and not twin.knows(keywords["job"]):
            return
        else:
            if self.transcript:
                self.transcript.repeat_on_twin()
            theirs = _comparable(twin.call(method, arguments, keywords))
        if method == "schedule" and not twin.compares_due:
            theirs = (*theirs[:3], answer[3])
        if theirs != answer:
            raise Failure(f"the {name} twin differs", f"{method} gave it {theirs}")
        if self.log and (difference := twin.difference_in_news(self.log.news)):
            raise Failure(f"the {name} twin has other events", difference)

    def _refuse_on_twins(self, method, arguments, keywords):
        for name, twin in self.twins.items():
            with suppress(fp.InputError):
                twin.call(method, arguments, keywords)
                raise Failure(f"the {name} twin differs", f"it does not refuse {method}")

    def _check_no_events(self, what):
        if self.log:
            self.log.read(self.cluster)
            self._check("no call", what)

    def _check_kept_events(self):
        if not self.log:
            return
        kept = self.cluster.events()
        self._check("kept events", kept)
        for name, twin in self.twins.items():
            if difference := twin.difference_in_kept(kept):
                raise Failure(f"the {name} twin has other events", difference)

    def _forget_collected(self):
        has_lost_nodes = any(collection.nodes for collection in self.collections)
        for collection in self.collections:
            self.model.note("records collected", len(collection))
            self.model.collected.update(collection.allocations)
            for name in collection.jobs:
                del self.model.jobs[name]
            for name in collection.nodes:
                self.model.forget_node(name)
            # A node that is collected ends its domain for a hard spread, as if it were removed.
            specs = (spec for group in self.model.groups() for spec in group.specs)
            is_input = bool(collection.nodes) and any(spec.skews for spec in specs)
            self.model.has_input |= is_input
            for twin in self.twins.values():
                twin.follow_collection(collection, is_input)
        self.collections.clear()
        if has_lost_nodes:
            self._check_kept_events()

    def _picked(self, picks):
        found = {}
        for pick in picks:
            if pick.job is None:
                node = self.model.nodes.get(pick.place)
                copies = [copy for copy in node.copies.values() if not copy.group] if node else ()
            else:
                job = self.model.jobs.get(pick.job)
                group = job and job.groups.get(pick.group)
                copies = (*group.active.values(), *group.stopping.values()) if group else ()
            for copy in copies:
                if (copy.status, copy.place) == (pick.status, pick.place) and (
                    pick.payload in (None, copy.payload)
                ):
                    found[copy.id] = copy
        return list(found.values())

    # Settings and nodes

    def set_user(self, user, settings):
        if user not in self.model.users.lineage(settings.get("parent")):
            self._call("set_user", user, pool="*", **settings)
            self.model.users.set(user, settings)

    def set_budget(self, budget):
        self._call("set_disruption_budgets", budget)
        self.model.set_budget(budget.name, budget)
        self._read_budgets()

    def remove_budget(self, name):
        if name in self.model.budgets:
            self._call("remove_disruption_budgets", name)
            self.model.set_budget(name, None)
            self._read_budgets()

    def _read_budgets(self):
        self._check("budgets", self._call("disruption_budgets"))

    def add_nodes(self, nodes):
        if nodes := [node for node in nodes if node.id not in self.model.nodes]:
            self._call("add_nodes", nodes)
            for node in nodes:
                self.model.add_node(node)

    def update_node(self, node):
        if node.id in self.model.nodes:
            self._call("update_nodes", node)
            self.model.update_node(node)

    def remove_node(self, name):
        if node := self.model.nodes.get(name):
            self._check("lost", (node, self._call("remove_nodes", name, now=self.model.now)))
            self.model.forget_node(name)

    def set_status(self, name, status):
        if node := self.model.nodes.get(name):
            lost = self._call("set_node_status", name, status, now=self.model.now)
            node.status = status
            if status == "down":
                self._check("lost", (node, lost))
                self.model.lose(node)

    def set_mode(self, names, mode, deadline):
        if names := [name for name in names if name in self.model.nodes]:
            self._call("set_node_mode", names, mode, now=self.model.now, deadline=deadline)
            for name in names:
                self.model.set_mode(self.model.nodes[name], mode, deadline)

    # Jobs

    def submit(self, spec):
        job = self.model.jobs.get(spec.id)
        if job and job.finishes and not job.is_stopped and not job.active():
            return  # Whether it runs again depends on whether it has been collected.
        was_whole = bool(job) and self.model.is_whole(job)
        old_spec = job.spec if job and not job.is_stopped else None
        if job and HAS_DEPLOYMENTS:
            self._ask(job, "query")
        try:
            self._call("submit", spec, now=self.model.now)
        except fp.InputError:
            if not any(map(floor_is_too_high, spec.groups)):
                raise
            if self.transcript:
                self.transcript.drop_call()
            return
        if job and job.is_updating and spec != old_spec and not job.is_stopped:
            self.model.note("submission during an update")
        self.model.submit(spec)
        self._ask(self.model.jobs[spec.id], "submit", was_whole, old_spec)

    def stop(self, name):
        job = self.model.jobs.get(name)
        if job and not job.is_stopped:
            self._call("stop", name, now=self.model.now)
            self.model.stop(job)
            job.deployment = None

    def promote(self, name):
        if job := self._steer("promote", name):
            self.model.promote(job)
            self._ask(job, "promote")

    def revert(self, name):
        if job := self._steer("revert", name):
            self._ask(job, "revert")

    def _steer(self, method, name):
        job = self.model.jobs.get(name)
        if not job or job.is_stopped or job.finishes:
            return None
        self._ask(job, "query")
        try:
            self._call(method, name, now=self.model.now)
        except fp.InputError:
            if self.transcript:
                self.transcript.drop_call()
            self._check("refusal", (method, job))
            return None
        return job

    def _ask(self, job, call, was_whole=False, old_spec=None):
        """Learns the job's stable version, and whether the engine has reverted to it."""
        if job.is_stopped or job.finishes or not HAS_DEPLOYMENTS:
            self.model.infer_stable(job)
            return
        before, after = job.deployment, self.cluster.deployment(job.id)
        old_spec = old_spec if call == "submit" else job.spec
        report = Report(job, call, before, after, was_whole, old_spec, job.stable, _began_at(job))
        if call != "submit" and after.version != before.version:
            self.model.submit(self.cluster.job(job.id), is_read_back=True)
            job.is_going_back = True
        job.is_going_back |= after.status == "running" and after.stable_version == after.version
        job.deployment, job.versions[after.version] = after, job.spec
        self.model.set_stable(job, job.versions.get(after.stable_version))
        self._check("deployment", report)

    # Allocations

    def place(self, request, key=None):
        model = self.model
        asks = {"cpu": request.cpus, "memory": request.memory}
        options = {"labels": request.labels, "constraints": request.constraints, "key": key}
        options = {name: value for name, value in options.items() if value}
        try:
            rows = self._call("place", asks, user=request.user, now=model.now, **options)
        except fp.InputError:
            rows = None
            if self.transcript:
                self.transcript.drop_call()
        placing = Placing(request, rows, model.keys.first_use(key, model.now))
        model.note("key that has expired", model.keys.has_expired(key, model.now))
        self._check("placing", placing)
        if placing.first or rows is None:
            return
        model.keys.remember(key, placing, model.now)
        for resources, row in zip(request.resources(), rows, strict=True):
            if row.id >= 0:
                copy = model.add_row(row, resources, request)
                self.started.append(copy)
                self._check("row", copy)
                if model.moves.live:
                    self._read_moves(rows=[copy])
        if HAS_REASONS:
            self._check("placed rows", placing)

    def finish(self, picks, status):
        if copies := self._picked(picks):
            ready = self._call("finish", [copy.id for copy in copies], status, now=self.model.now)
            if any(copy.status != "stopping" for copy in copies):
                self.model.evictions_since_input.clear()
            for copy in copies:
                self.model.end(copy, status)
            ready = [self.model.copies[allocation.id] for allocation in ready]
            for copy in ready:
                self.model.start(copy)
            self.started += ready
            self._check("start", ready)

    def mark_healthy(self, picks):
        if copies := self._picked(picks):
            self._call("mark_healthy", [copy.id for copy in copies], now=self.model.now)
            for copy in copies:
                self.model.mark_healthy(copy)

    def take_out(self, picks, why):
        if copies := self._picked(picks):
            method = {"unhealthy": "mark_unhealthy", "evicted": "evict"}[why]
            self._call(method, [copy.id for copy in copies], now=self.model.now)
            for copy in copies:
                self.model.take_out(copy, why)

    def report_usage(self, picks, share):
        if copies := self._picked(picks):
            names = ("cpu", "memory")
            used = {name: [int(copy.resources[name] * share) for copy in copies] for name in names}
            self._call("report_usage", [copy.id for copy in copies], used, now=self.model.now)
            for copy in copies:
                self.model.report_usage(copy, share)

    # Moves

    def rebalance(self, goal, max_moves, nodes, job, min_age):
        model, self.proposal = self.model, None
        if self.cluster.now != model.now:
            self._call("mark_healthy", [], now=model.now)  # It only moves the clock.
            self._forget_collected()
        nodes = nodes and [name for name in nodes if name in model.nodes]
        if nodes == [] or (job and (job not in model.jobs or model.jobs[job].is_stopped)):
            return
        snapshot = self.cluster.snapshot()
        plan = self._call("rebalance", goal, max_moves, nodes=nodes, job=job, min_age=min_age)
        self.proposal = Proposal(max_moves, nodes, job, min_age, plan, self.calls)
        self._check("question", snapshot)
        self._check("proposal", self.proposal)

    def move(self, deadline):
        """Applies the last proposal, however old it is."""
        proposal, model = self.proposal, self.model
        if proposal and proposal.plan.moves:
            is_fresh = proposal.calls == self.calls and self.cluster.now == model.now
            self._move(proposal.plan.moves, deadline, proposal.job, is_fresh)

    def move_by_hand(self, wishes, deadline):
        """`wishes` are pairs of a `Pick` and a target."""
        copies = {copy: target for pick, target in wishes for copy in self._picked([pick])[:1]}
        if moves := [fp.Move(c.id, c.node.id, to) for c, to in copies.items() if to != c.node.id]:
            self._move(moves, deadline, None, False)

    def _move(self, moves, deadline, job, is_fresh):
        model = self.model
        try:
            answer = self._call("move", moves, now=model.now, progress_deadline=deadline)
        except fp.FairpackError:
            if self.transcript:
                self.transcript.drop_call()
            self._check("move refusal", (moves, True))
            self._read_moves()
            return
        self._check("move refusal", (moves, False))
        call = model.move(answer, self._call("moves"), deadline, is_fresh)
        call.room_for = model.jobs.get(job)
        call.copies_owed = self.proposal.plan.gain if job and is_fresh else 0
        self._read_moves(call=call)

    def cancel_moves(self):
        self._call("cancel_moves", now=self.model.now)
        for call in self.model.moves.calls():
            call.is_cancelled = True
        self._read_moves(is_cancelled=True)

    def _read_moves(self, **what_happened):
        model, listing = self.model, self.cluster.moves()
        ended = model.moves.learn(listing, model.now)
        if ended and self.transcript:
            self.transcript.answer("moves", listing)
        update = MoveUpdate(listing, ended, **what_happened)
        self._check("moves", update)
        if self.log:
            self.log.move_ends = []
        for move in model.moves.live:
            was_stale = move.may_be_stale and not update.played
            move.may_be_stale = was_stale or may_be_stale(model, move)

    # Rounds and collection

    def schedule(self, inspect=False, reads_holds=False):
        """With `inspect`, the costly checks run too. With `reads_holds`, those on holds do."""
        model, forecast = self.model, None
        self._forget_collected()
        if inspect and self.cluster.now == model.now:
            forecast = {name: self.cluster.explain(name) for name in model.jobs}
        dry = _comparable(self.cluster.schedule(model.now, dry_run=True)) if inspect else None
        if inspect:
            self._check_no_events("a dry run")
        answer = self._call("schedule", now=model.now)
        self._check("answer", (answer, dry))
        # A revert is part of the round, and the plan is judged by the job as it is afterwards.
        updating = [job for job in model.jobs.values() if job.is_updating]
        reports = [self._ask_in_round(job) for job in updating if job.deployment]
        played = model.follow(*answer)
        started = [copy for copy in played.placed + played.rows if copy.status == "running"]
        self.started += started
        self.stopped += [copy for copy in played.stopped if copy.status == "stopping"]
        self._check("round", played)
        for row in played.rows:
            self._check("row", row)
        self._check("start", started)
        for job in updating:
            if not job.deployment:
                model.infer_stable(job)
        for report in reports:
            report.job.deployment = report.after
            model.set_stable(report.job, report.job.versions.get(report.after.stable_version))
            self._check("deployment", report)
        if model.moves.listed:
            self._read_moves(played=played)
            model.moves.undone.clear()
            if reads_holds and model.moves.live:
                self._call("moves")
        self._forget_collected()
        if inspect or reads_holds:
            may_hold = played.waiting and model.config.fair_share.hold_after is not None
            model.read_holds(self.cluster.queue() if may_hold else ())
            self._check("holds", played)
            if model.budgets:
                self._read_budgets()
        if inspect:
            self.cluster._engine.audit()
            if forecast is not None:
                for report in reports:
                    if report.after.version != report.before.version:
                        del forecast[report.job.id]  # It explained the version that was reverted.
                self._check("forecast", (forecast, played))
            for job in model.jobs.values():
                self._ask(job, "query")
            self._check("inspection", played)
            self._check_kept_events()
        return played

    def _ask_in_round(self, job):
        before, after = job.deployment, self.cluster.deployment(job.id)
        report = Report(job, "schedule", before, after, False, job.spec, job.stable, _began_at(job))
        if after.version != before.version:
            self.model.submit(self.cluster.job(job.id), is_read_back=True)
            job.is_going_back, job.versions[after.version] = True, job.spec
        return report

    def gc(self, force):
        self._call("gc", now=self.model.now, force=force)
        self._check_kept_events()

    def try_and_undo(self, block, node, job, delay):
        """In a trial, or a transaction that fails. The twins are told nothing."""
        cluster, now = self.cluster, self.model.now + delay
        snapshot = cluster.snapshot()
        calls = [
            ("remove_nodes", [[node] if node in self.model.nodes else []], {}),
            ("place", [{"cpu": 100}], {"key": "undone"}),
            ("submit", [job], {}),
            ("schedule", [], {}),
            ("gc", [], {"force": True}),
            ("stop", ["no such job"], {}),
        ]
        if self.transcript:
            self.transcript.undone(block, calls, now)
        with suppress(fp.InputError), getattr(cluster, block)():
            for method, arguments, keywords in calls:
                getattr(cluster, method)(*arguments, now=now, **keywords)
        self._check_no_events(f"a {block}")
        self._check("question", snapshot)

    def disturb(self, name):
        if twin := self.twins.get(name):
            if self.transcript:
                self.transcript.lines.append(twin.source)
            twin.disturb(self.model.now)

    def settle(self, is_released_caller, ends_work):
        """No more faults: what is told to stop exits, and every good copy is healthy."""
        model, idle = self.model, 0
        for _ in range(MOST_ROUNDS_TO_SETTLE):
            played = self.schedule()
            self._tend(is_released_caller, ends_work)
            if played.placed or played.stopped or model.has_input:
                idle = 0
            elif model.due is None or idle > MOST_IDLE_ROUNDS:
                self._check("settled", self.schedule(inspect=True))
                return
            else:
                idle += 1
                model.now = model.due if idle <= MOST_IDLE_ROUNDS else model.now + DAY
        raise Failure("plans never become empty", f"after {MOST_ROUNDS_TO_SETTLE} rounds")

    def outlast_holds(self):
        """Nothing ends for longer than a hold may last: a day, doubled with each lapse."""
        model = self.model
        self.schedule(reads_holds=True)
        if holders := model.holds.keys() | model.quota_holds.keys():
            model.now += model.now + 2 * DAY
            self.schedule(reads_holds=True)
            self._check("outlasted", holders)

    def stream(self, is_released_caller, stream):
        self.settle(is_released_caller, ends_work=True)
        self._check("stream", streams.play(self, stream))

    def _tend(self, is_released_caller, ends_work):
        def those(test):
            self._forget_collected()
            return [pick_of(copy) for copy in self.model.copies.values() if test(copy)]

        self.finish(those(lambda copy: copy.status == "stopping"), "complete")
        self.mark_healthy(those(lambda copy: is_to_be_marked(copy, is_released_caller)))
        if ends_work:
            self.finish(those(lambda copy: copy.status == "running" and copy.ends), "complete")
        self._forget_collected()
        for job in list(self.model.jobs.values()):
            if (
                not is_released_caller
                and job.deployment
                and job.deployment.waits_for == "promotion"
            ):
                self.promote(job.id)


def _began_at(job):
    return min(group.began_at for group in job.wanted())


def is_to_be_marked(copy, is_released_caller):
    if copy.status != "running" or copy.is_marked or not copy.job:
        return False
    if copy.payload.endswith(("sick", "crashes")):
        return False
    return not is_released_caller or copy.role in ("update", "uncertain")


def _comparable(answer):
    kind = type(answer)
    if kind is fp.Plan:
        return _listed(answer.placed), _listed(answer.stopped), answer.waiting, answer.due
    if kind.__name__ == "RebalancePlan":
        return answer
    if kind is fp.Rows:
        why = answer.why if HAS_REASONS else [None] * len(answer)
        return list(map(Row, answer.ids.tolist(), answer.nodes, answer.devices, why))
    return _listed(answer) if kind is fp.Allocations or kind is list else None


def _listed(allocations):
    return list(iter(allocations)) if allocations else []


def replay(script, transcript=None):
    """The script's first failure and the number of steps up to it, or None."""
    with Runner(script.config, script.twins, transcript=transcript) as runner:
        for done, step in enumerate(script.steps, 1):
            try:
                runner.run(step)
            except Failure as failure:
                return failure, done
    return None
