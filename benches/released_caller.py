"""Checks that a caller written for release 122f730 finishes here what it finished there.

    python benches/released_caller.py RELEASE_PYTHON [--seeds N] [--first S]

It exits 1 if an update, a drain or a scale-down is left unfinished here, although the release
finishes it from the same copies on the same nodes and keeps the service up.
"""

import argparse
import heapq
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from itertools import count
from math import inf
from typing import NamedTuple

import fairpack as fp
from released_scripts import COUNTS, changed, draw_script, is_obeyed

SECONDS_TO_EXIT, SECONDS_TO_CRASH, SECONDS_TO_HEALTH = 3, 4, 8
SECONDS_TO_SETTLE = 4 * 3600
FOR_UPDATE = ("updated", "rules changed")


class Outcome(NamedTuple):
    finished: dict[tuple[str, str], bool]  # by the kind of task, and its job or node
    has_broken_a_promise: bool
    has_failed_its_trial: set[str]  # jobs with `max_parallel` new copies that failed and are down
    copies: list[tuple]  # the job, payload, node and index of each one that is left


class Caller:
    """It knows only the released calls, and so never promotes."""

    def __init__(self, script):
        self.script, self.cluster, self.now = script, fp.Cluster(), 0
        self.cluster.add_nodes(script.nodes)
        self.jobs, self.active, self.tasks = {}, {}, set()
        self.last_payload, self.updating, self.failed_new = {}, set(), set()  # by `place_of`
        self.has_broken_a_promise = False
        self.events, self.order = [], count()

    def at(self, time, method, *arguments):
        heapq.heappush(self.events, (time, next(self.order), method, arguments))

    def run(self):
        timer = self.script.timer
        end = max((event[0] for event in self.events), default=0) + SECONDS_TO_SETTLE
        next_round = 0
        while self.now < end:
            if self.events and self.events[0][0] <= next_round:
                self.now, _, method, arguments = heapq.heappop(self.events)
                getattr(self, method)(*arguments)
                next_round = next_round if timer else self.now
            elif (now := next_round) < end:
                self.now = now
                due = self.schedule()
                next_round = now + timer if timer else inf if due is None else due
            else:
                break
        finished = {task: self.is_finished(*task) for task in sorted(self.tasks)}
        copies = [(a.job, a.payload, a.node, a.index) for a in self.active.values()]
        failed = Counter(job for job, _ in self.failed_new)
        stuck = {job for job, n in failed.items() if 0 < self.jobs[job].groups[0].max_parallel <= n}
        return Outcome(finished, self.has_broken_a_promise, stuck, copies)

    # What a script does

    def submit(self, job):
        if former := self.jobs.get(job.id):
            old, new = former.groups[0], job.groups[0]
            if new.count < old.count:
                self.tasks.add(("scale-down", job.id))
            if (new.payload, new.constraints) != (old.payload, old.constraints):
                self.tasks.add(("update", job.id))
                self.failed_new = {place for place in self.failed_new if place[0] != job.id}
        elif job.type == "service" and job.groups[0].reschedule is None:
            self.tasks.add(("start", job.id))
        self.jobs[job.id] = job
        self.cluster.submit(job, now=self.now)

    def adopt(self, job, copies):
        """Takes over copies of one version, whatever its count."""
        group, is_service = job.groups[0], job.type == "service"
        self.cluster.submit(changed(job, count=max(COUNTS)) if is_service else job, now=self.now)
        ports = {port.label: port.static for port in group.ports}
        for _, _, node, index in copies:
            work = fp.Adoption(node, job.id, group.name, index if is_service else None, ports=ports)
            (allocation,) = self.cluster.adopt(work, now=self.now)
            self.active[allocation.id] = allocation
            self.last_payload[job.id, index if is_service else node] = group.payload

    def drain(self, node):
        self.tasks.add(("drain", node))
        self.cluster.set_node_mode(node, "draining", now=self.now)

    def set_status(self, node, status):
        for lost in self.cluster.set_node_status(node, status, now=self.now):
            self.active.pop(lost.id, None)

    def crash(self, job, fraction):
        """A new copy that gave up would stall its update on either build, so it is spared."""
        may_give_up = self.jobs[job].groups[0].reschedule is not None
        copies = [
            a for a in self.running(job) if not (may_give_up and self.place_of(a) in self.updating)
        ]
        if copies:
            self.fail(sorted(copies, key=self.place_of)[int(fraction * len(copies))].id)

    # Processes

    def schedule(self):
        plan = self.cluster.schedule(now=self.now)
        if not plan.placed and not plan.stopped:
            return plan.due
        placed = list(plan.placed)
        self.judge(list(plan.stopped), {self.place_of(a) for a in placed})
        drained = {self.place_of(a) for a in plan.stopped if a.reason == "drained"}
        for allocation in plan.stopped:
            del self.active[allocation.id]
            self.at(self.now + SECONDS_TO_EXIT, "exit", allocation.id, "complete")
            if allocation.reason in FOR_UPDATE:
                self.updating.add(self.place_of(allocation))
        for allocation in placed:
            place = self.place_of(allocation)
            is_new = self.last_payload.get(place, allocation.payload) != allocation.payload
            is_replacement = allocation.reason == "replacement" and (is_new or place not in drained)
            if {"version": is_new, "reason": is_replacement, "all": True}[self.script.marks]:
                self.updating.add(place)
            self.last_payload[place] = allocation.payload
            self.failed_new.discard(place)
            self.track(allocation)
        return plan.due

    def track(self, allocation):
        self.active[allocation.id] = allocation
        if allocation.status != "running" or allocation.payload.endswith("sick"):
            return
        if allocation.payload.endswith("crashes"):
            self.at(self.now + SECONDS_TO_CRASH, "fail", allocation.id)
        elif self.place_of(allocation) in self.updating:
            self.at(self.now + SECONDS_TO_HEALTH, "mark_healthy", allocation.id)

    def mark_healthy(self, number):
        if number in self.active:
            self.cluster.mark_healthy([number], now=self.now)
            self.updating.discard(self.place_of(self.active[number]))

    def fail(self, number):
        if allocation := self.active.pop(number, None):
            self.failed_new |= {self.place_of(allocation)} & self.updating
            self.exit(number, "failed")

    def exit(self, number, status):
        for allocation in self.cluster.finish([number], status, now=self.now):
            self.track(allocation)

    # What came of it

    def place_of(self, allocation):
        is_system = self.jobs[allocation.job].type == "system"
        return allocation.job, allocation.node if is_system else allocation.index

    def running(self, job):
        return [a for a in self.active.values() if a.job == job and a.status == "running"]

    def judge(self, stopped, replaced):
        """Notes a stop for an update with no replacement, or one with none below the floor."""
        unreplaced = defaultdict(list)
        for allocation in stopped:
            if self.place_of(allocation) not in replaced:
                unreplaced[allocation.job].append(allocation.reason)
        for name, reasons in unreplaced.items():
            job, group = self.jobs[name], self.jobs[name].groups[0]
            floor = group.count - group.max_parallel if group.max_parallel else 0
            is_below = len(self.running(name)) - len(reasons) < floor
            has_floor = job.type == "service" and not job.gang
            is_for_update = any(reason in FOR_UPDATE for reason in reasons)
            is_for_update |= job.gang and not self.obeys_rules(name)
            is_for_update &= job.type == "service"
            self.has_broken_a_promise |= is_for_update or (has_floor and is_below)

    def is_finished(self, kind, name):
        if kind == "drain":
            return all(allocation.node != name for allocation in self.active.values())
        group = self.jobs[name].groups[0]
        copies = [allocation for allocation in self.active.values() if allocation.job == name]
        if kind == "scale-down":
            return all(a.index < group.count for a in copies)
        if kind == "start":
            return len(self.running(name)) >= group.count
        return all(a.payload == group.payload for a in copies) and self.obeys_rules(name)

    def obeys_rules(self, job):
        nodes = [self.cluster.node(a.node) for a in self.active.values() if a.job == job]
        return all(is_obeyed(rule, nodes) for rule in self.jobs[job].groups[0].constraints)


def play(seed):
    script = draw_script(seed)
    caller = Caller(script)
    for event in script.events:
        caller.at(*event)
    return caller.run()


def play_on(seed, copies):
    """From the end of the script, with the copies that another build has left."""
    script = draw_script(seed)
    caller = Caller(script)
    events = sorted(script.events, key=lambda event: event[0])
    for _, method, *arguments in events:
        if method in ("drain", "set_status"):
            getattr(caller, method)(*arguments)
    for job in (event[2] for event in events if event[1] == "submit"):
        caller.adopt(job, [c for c in copies if c[:2] == (job.id, job.groups[0].payload)])
        copies = [c for c in copies if c[:2] != (job.id, job.groups[0].payload)]
        caller.submit(job)
    return caller.run()


def verdict_of(task, here, there, from_here):
    """For a task that only the release finished. `from_here` is the outcome of `play_on`."""
    if task[0] == "update" and task[1] in here.has_failed_its_trial:
        return "only there, by breaking a promise"
    if from_here.finished[task] and not from_here.has_broken_a_promise:
        return "FAILED"
    if there.has_broken_a_promise:
        return "only there, by breaking a promise"
    running_here, running_there = (
        sum(copy[0] == task[1] for copy in outcome.copies) for outcome in (here, there)
    )
    if running_there < running_here:
        return "only there, with fewer copies"
    return "only there, from other placements"


def ask(python, function, calls):
    """The outcomes of the calls under another Python."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        [python, __file__, python, "--worker"],
        input=pickle.dumps((function, calls)),
        stdout=subprocess.PIPE,
        env=environment,
        check=False,
    )
    if done.returncode:
        sys.exit(f"{python} failed")
    return pickle.loads(done.stdout)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("release_python", help="a Python that has the release installed")
    parser.add_argument("--seeds", type=int, default=5000, help="how many scripts to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--verbose", action="store_true", help="name every unfinished task")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not shutil.which(options.release_python):
        parser.error(f"{options.release_python}: there is no such program")
    return options


def main() -> int:
    options = parse_arguments()
    if options.worker:
        function, calls = pickle.load(sys.stdin.buffer)
        pickle.dump([function(*arguments) for arguments in calls], sys.stdout.buffer)
        return 0
    seeds = range(options.first, options.first + options.seeds)
    released = ask(options.release_python, play, [(seed,) for seed in seeds])
    tally, unfinished = Counter(), []
    for seed, there in zip(seeds, released, strict=True):
        here = play(seed)
        for task, is_finished in here.finished.items():
            if is_finished:
                tally["finished on both" if there.finished[task] else "only here", task[0]] += 1
            elif there.finished[task]:
                unfinished.append((seed, task, here, there))
            else:
                tally["on neither", task[0]] += 1

    calls = [(seed, here.copies) for seed, _, here, _ in unfinished]
    played_on = ask(options.release_python, play_on, calls)
    for (seed, task, here, there), from_here in zip(unfinished, played_on, strict=True):
        verdict = verdict_of(task, here, there, from_here)
        tally[verdict, task[0]] += 1
        if options.verbose or verdict == "FAILED":
            print(f"seed {seed}: the {task[0]} of {task[1]}: {verdict}")

    kinds = ("update", "drain", "scale-down", "start")
    print(f"{'':36}" + "".join(f"{kind:>12}" for kind in kinds))
    for verdict in dict.fromkeys(verdict for verdict, _ in tally):
        print(f"{verdict:36}" + "".join(f"{tally[verdict, kind]:12,}" for kind in kinds))
    return any(verdict == "FAILED" for verdict, _ in tally)


if __name__ == "__main__":
    sys.exit(main())
