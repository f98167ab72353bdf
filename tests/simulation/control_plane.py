"""A control plane with simulated processes. It makes up an episode as it goes, and records it."""

import heapq
from itertools import count
from math import inf
from random import Random

from simulation.actions import Actions
from simulation.draw_cluster import draw_config
from simulation.records import pick_of
from simulation.runner import Runner, is_to_be_marked
from simulation.script import Failure, Script, Step
from simulation.twins import TWINS

# The engine searches by index only above 96 nodes.
LARGE = (100, 140)
CHANCE_OF_LARGE = 0.03
# Twins restart this many times as often while moves are under way.
MORE_WHILE_MOVING = 5


def draw_twins(random, is_large):
    twins = random.sample(sorted(TWINS), random.choice([1, 1, 1, 1, 1, 2]))
    return [*twins, "unindexed"] if is_large and "unindexed" not in twins else twins


class ControlPlane:
    def __init__(self, seed, features, situations):
        self.random = random = Random(seed)
        self.features = features
        is_large = random.random() < CHANCE_OF_LARGE
        self.size = random.randint(*LARGE) if is_large else random.choice([1, 2, 3, 4, 4, 6, 9])
        twins = draw_twins(random, is_large)
        self.script = Script(draw_config(random, self.features), tuple(twins), [])
        self.runner = Runner(self.script.config, twins, situations)
        self.model = self.runner.model
        self.actions = Actions(self)
        self.is_released = "released_caller" in self.features
        self.bad_nodes = set()
        self.now = 0
        self._events, self._order = [], count()
        self.model.note("episode")
        self.model.note("episode on over 96 nodes", is_large)
        self.model.note("episode with a released caller", self.is_released)
        for name in twins:
            self.model.note(f"episode with the {name} twin")

    def run(self):
        """Plays the episode, and returns its failure or None."""
        with self.runner:
            try:
                self._play()
            except Failure as failure:
                return failure
        return None

    def do(self, call, *arguments):
        step = Step(self.now, call, arguments)
        self.script.steps.append(step)
        self.runner.run(step)
        self.now = self.model.now
        self._watch()

    def later(self, delay, action, *arguments):
        heapq.heappush(self._events, (self.now + delay, next(self._order), action, arguments))

    def settle(self):
        self.do("settle", self.is_released, self.random.random() < 0.5)

    def _play(self):
        random, model = self.random, self.model
        self.actions.set_up()
        pause = random.choice([5, 30, 30, 200])
        promptness = random.choice([0.5, 0.8, 1])
        length = random.choice([100, 300, 600])
        self.later(0, self._operate, pause)
        while self.runner.calls < length:
            if model.has_input and random.random() < promptness:
                self._schedule()
            elif not model.has_input:
                self._wait()
            due = inf if model.due is None else model.due
            if due < self._events[0][0]:
                self.now = max(self.now, due)
                self._schedule()
            else:
                at, _, action, arguments = heapq.heappop(self._events)
                self.now = max(self.now, at)
                action(*arguments)
            for name, twin in self.runner.twins.items():
                if random.random() < twin.rate * (MORE_WHILE_MOVING if model.moves.live else 1):
                    self.do("disturb", name)
        self.settle()

    def _operate(self, pause):
        self.actions.act()
        delay = 0 if self.random.random() < 0.2 else round(self.random.expovariate(1 / pause))
        self.later(delay, self._operate, pause)

    def _schedule(self):
        chance = self.random.random()
        self.do("schedule", chance < 0.02, chance < 0.15)

    def _wait(self):
        """Sometimes runs a round that nothing has asked for."""
        due = inf if self.model.due is None else self.model.due
        until = min(due - 0.001, self._events[0][0])
        if until >= self.now and self.random.random() < 0.2:
            self.now = self.random.choice([self.now, until, round((self.now + until) / 2, 3)])
            self._schedule()

    # Processes

    def _watch(self):
        runner = self.runner
        if runner.started or runner.stopped:
            started, stopped, runner.started, runner.stopped = (
                runner.started,
                runner.stopped,
                [],
                [],
            )
            self._launch([copy for copy in started if copy.status == "running"])
            self._kill([copy for copy in stopped if copy.status == "stopping"])

    def _batches(self, copies):
        """Copies one by one or, if they are many, a few at a time."""
        size = len(copies) // 6 + 1
        return [copies[at : at + size] for at in range(0, len(copies), size)]

    def _launch(self, copies):
        pick = self.random.choice
        doomed = [
            copy
            for copy in copies
            if copy.node.id in self.bad_nodes or (copy.payload or "").endswith("crashes")
        ]
        for batch in self._batches(doomed):
            self.later(pick([0, 2, 20]), self._exit, batch, "running", "failed")
        copies = [copy for copy in copies if copy not in doomed]
        for batch in self._batches([copy for copy in copies if copy.ends]):
            self.later(pick([10, 60, 100, 600, 3000]), self._exit, batch, "running", "complete")
        for batch in self._batches([c for c in copies if is_to_be_marked(c, self.is_released)]):
            self.later(pick([0, 1, 5, 5, 15, 60]), self._turn_healthy, batch)

    def _turn_healthy(self, copies):
        if copies := [copy for copy in copies if copy.status == "running"]:
            self.do("mark_healthy", [pick_of(copy) for copy in copies])
        if flapping := [copy for copy in copies if copy.payload.endswith("flaps")]:
            self.later(self.random.choice([0, 0, 3, 40]), self._exit, flapping, "running", "failed")

    def _kill(self, copies):
        delays = [0, 0, 1, 5] + [60, 400, inf] * ("slow_exits" in self.features)
        for batch in self._batches(copies):
            delay, status = self.random.choice(delays), self.random.choice(["complete", "failed"])
            if delay < inf:
                self.later(delay, self._exit, batch, "stopping", status)
            else:
                self.model.note("copy that does not exit", len(batch))

    def _exit(self, copies, while_it_is, status):
        if picks := [pick_of(copy) for copy in copies if copy.status == while_it_is]:
            self.do("finish", picks, status)
