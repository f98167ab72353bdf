"""What operators do to a cluster, and what goes wrong in it."""

from msgspec.structs import replace

import fairpack as fp
from simulation.draw_cluster import DISKS, STREAM_USERS, USERS, draw_node, draw_user
from simulation.draw_jobs import JobDrawer
from simulation.draw_peers import draw_budget, draw_labels
from simulation.features import SELECTING
from simulation.movable import pin, spec_of
from simulation.records import pick_of
from simulation.room import fits
from simulation.row_requests import RowRequest
from simulation.streams import has_waiting
from simulation.users import requested

# Each method of `Actions`, the feature that it needs, and how often it is chosen.
WEIGHTS = (
    ("submit", None, 5),
    ("submit", "backlog", 15),
    ("visit", "preemption", 4),
    ("crowd", "crowds", 0.5),
    ("update", None, 12),
    ("resubmit_earlier", None, 2),
    ("stop", None, 1),
    ("add_node", None, 1),
    ("settle", None, 1),
    ("promote", "canaries", 3),
    ("revert", "reverts", 2),
    ("fail_health_check", "health_checks", 2),
    ("evict", "health_checks", 1.5),
    ("crash", "crashes", 5),
    ("flap", "node_faults", 3),
    ("remove_node", "node_faults", 0.4),
    ("change_node", "node_changes", 1),
    ("spoil_node", "bad_nodes", 0.5),
    ("drain", "drains", 3),
    ("cordon", "drains", 0.5),
    ("drain", "budgets", 2),
    ("change_budget", "budgets", 1.5),
    ("set_user", "users", 1),
    ("place_rows", "rows", 2),
    ("place_rows", "keys", 1),
    ("try_and_undo", "trials", 1),
    ("report_usage", "usage", 5),
    ("collect", "collection", 1),
    ("go_away", "outages", 1),
    ("stream", "streams", 0.3),
    ("rebalance", "rebalancing", 10),
    ("make_room", "rebalancing", 4),
    ("cancel_moves", "rebalancing", 0.3),
    ("move_by_hand", "own_moves", 6),
)
# These are likelier while a move is under way, and then mostly hit its job, copies or nodes.
UPSETS = (
    *("update", "update", "stop", "submit", "crash", "fail_health_check", "evict", "place_rows"),
    *("flap", "flap", "remove_node", "change_node", "drain", "cordon", "cancel_moves"),
    "change_budget",
)


class Actions:
    def __init__(self, plane):
        self.plane, self.do, self.model = plane, plane.do, plane.model
        self.random, self.pick, self.features = plane.random, plane.random.choice, plane.features
        self.jobs = JobDrawer(self.random, self.features, scale=1 + plane.size // 8)
        self.most_jobs = self.pick([5, 9] if "backlog" in self.features else [1, 2, 4, 7])
        self.capacity = 4000 * plane.size
        self.submitted = []
        self.nodes_made = 0
        offered = [line for line in WEIGHTS if line[1] is None or line[1] in self.features]
        self.choices = [getattr(self, name) for name, _, _ in offered]
        self.weights = [weight for _, _, weight in offered]
        self.upsets = [
            getattr(self, name) for name in UPSETS if getattr(self, name) in self.choices
        ]

    def set_up(self):
        self.do("add_nodes", [self._new_node() for _ in range(self.plane.size)])
        for _ in range((5 if "accounts" in self.features else 2) * ("users" in self.features)):
            self.set_user()
        for _ in range(2 * ("budgets" in self.features)):
            self.change_budget()
        for _ in range(self.random.randint(1, self.most_jobs)):
            self.submit()

    def act(self):
        self.random.choices(self.choices, self.weights)[0]()

    def _new_node(self):
        self.nodes_made += 1
        return draw_node(self.random, self.features, f"n{self.nodes_made}")

    def _some(self, things):
        """One of them in a list, which is empty if there is none."""
        things = list(things)
        return [self.pick(things)] if things else []

    def _mostly(self, moving):
        """In a list, one of these things that moves involve, or sometimes none."""
        moving = list(moving)
        return self._some(moving) if moving and self.random.random() < 0.7 else []

    def _moving_copies(self):
        copies = (copy for move in self.model.moves.live for copy in (move.copy, move.replacement))
        return [copy for copy in copies if copy and copy.id in self.model.copies]

    def _some_job(self, jobs):
        jobs = list(jobs)
        return self._mostly(c.job for c in self._moving_copies() if c.job in jobs) or self._some(
            jobs
        )

    def _some_node(self):
        """Busy nodes are likelier, or a fault on a large cluster would seldom hit anything."""
        names = (name for move in self.model.moves.live for name in (move.source, move.target))
        if moving := self._mostly(self.model.nodes[n] for n in names if n in self.model.nodes):
            return moving
        busy = self._some(copy.node for copy in self.model.copies.values())
        return (
            busy if busy and self.random.random() < 0.6 else self._some(self.model.nodes.values())
        )

    def _some_copy(self, *statuses):
        moving = self._mostly(pick_of(c) for c in self._moving_copies() if c.status in statuses)
        copies = self.model.copies.values()
        return moving or self._some(pick_of(c) for c in copies if c.status in statuses)

    def _open_jobs(self):
        return [
            job
            for job in self.model.jobs.values()
            if not job.is_stopped and (not job.finishes or job.active())
        ]

    def _submit(self, job):
        self.submitted.append(job)
        self.do("submit", job)

    # Jobs

    def submit(self):
        jobs = [job for job in self.model.jobs.values() if not job.is_stopped]
        if len(self._open_jobs()) >= self.most_jobs and self.random.random() < 0.7:
            return
        if len(jobs) > self.most_jobs + 1:
            self.do("stop", self.pick(jobs).id)
        self._submit(self.jobs.job(list(self.model.nodes)))

    def visit(self):
        """A newcomer's one copy, in a round of its own, so that checks can judge its victims."""
        guarantee = self.pick([{}, {"cpu": 2000}]) if "guarantees" in self.features else {}
        self.do("set_user", "guest", {"guarantee": guarantee})
        self.do("schedule")
        job = self.jobs.plain_batch("guest", 1, self.pick([500, 1000, 2000]))
        self.do("submit", job)
        self.do("schedule")
        self.plane.later(self.pick([10, 100]), self.do, "stop", job.id)

    def crowd(self):
        """Many users wait at once, for which the queue has a path of its own."""
        for at in range(self.pick([10, 16])):
            job = self.jobs.plain_batch(f"user{at}", self.pick([1, 3]), self.pick([1000, 2000]))
            self.do("submit", job)
            self.plane.later(self.pick([300, 2000]), self.do, "stop", job.id)

    def update(self):
        for job in self._some_job(self._open_jobs()):
            if not job.is_updating or self.random.random() < 0.5:
                self._submit(self.jobs.changed(job.spec, list(self.model.nodes)))

    def resubmit_earlier(self):
        for job in self._some(self.model.jobs.values()):
            if earlier := [spec for spec in self.submitted if spec.id == job.id]:
                self._submit(self.pick(earlier[-3:]))

    def stop(self):
        for job in self._some_job(self.model.jobs.values()):
            self.do("stop", job.id)

    def _updating_job(self):
        jobs = self._open_jobs()
        updating = [job for job in jobs if job.is_updating]
        return self._some(updating if self.random.random() < 0.8 else jobs)

    def promote(self):
        for job in self._updating_job():
            if not self.plane.is_released:
                self.do("promote", job.id)

    def revert(self):
        for job in self._updating_job():
            self.do("revert", job.id)

    def settle(self):
        self.plane.settle()

    # Copies

    def crash(self):
        self.do("finish", self._some_copy("running"), self.pick(["failed"] * 4 + ["complete"]))

    def fail_health_check(self):
        picks = self._some_copy("running")
        self.do("take_out", picks, "unhealthy")
        if self.random.random() < 0.15:
            self.do("mark_healthy", picks)

    def evict(self):
        self.do("take_out", self._some_copy("running", "pending"), "evicted")

    def place_rows(self):
        cpus = [self.pick([250, 1000, 2000]) for _ in range(self.pick([1, 3]) * self.jobs.scale)]
        user = self.pick(USERS) if "users" in self.features else "default"
        labels = draw_labels(self.random) if self.features & SELECTING else {}
        memory, constraints = 500, ()
        if "row_rules" in self.features:
            memory, cpus[0] = self.pick([500, 500, 3000, 9000]), self.pick([cpus[0]] * 3 + [5000])
            disks = self.pick([[], [], ["tape"], *([disk] for disk in DISKS)])
            constraints = tuple(fp.Constraint("${meta.disk}", "=", disk) for disk in disks)
        request = RowRequest(cpus, memory, user, labels, constraints)
        if "keys" in self.features:
            self._place_and_repeat(request)
        else:
            self.do("place", request)

    def _place_and_repeat(self, request):
        key, lifetime = f"key{self.random.randrange(20)}", min(self.model.keys.lifetime, 900)
        others = [
            request._replace(cpus=[*request.cpus, 250]),
            request._replace(memory=request.memory + 1),
            request._replace(user="guest"),
            request._replace(labels={"retry": "yes"}),
        ]
        self.do("place", request, key)
        for delay in self.random.sample([0, lifetime // 2, max(0, lifetime - 1), lifetime], 2):
            self.plane.later(delay, self.do, "place", self.pick([request] * 8 + others), key)

    def report_usage(self):
        for node in self._some_node():
            picks = [pick_of(copy) for copy in node.copies.values() if copy.status == "running"]
            share = self.pick([0.1, 0.1, 0.5, 1, 3, 10])
            for delay in self.pick([[0], [0, 70, 140]]):
                self.plane.later(delay, self.do, "report_usage", picks, share)

    # Nodes

    def add_node(self):
        if len(self.model.nodes) < self.plane.size + 2:
            self.do("add_nodes", [self._new_node()])

    def flap(self):
        for node in self._some_node():
            self.do("set_status", node.id, self.pick(["down", "down", "disconnected"]))
            self.plane.later(self.pick([0, 10, 100, 1000]), self._bring_back, node.spec)

    def _bring_back(self, spec):
        if spec.id in self.model.nodes:
            self.do("set_status", spec.id, "ready")
        else:
            self.do("add_nodes", [spec])

    def remove_node(self):
        for node in self._some_node():
            self.do("remove_node", node.id)
            self.plane.later(self.pick([0, 300]), self._bring_back, node.spec)

    def change_node(self):
        for node in self._some_node():
            spec = node.spec
            devices = [replace(entry, unhealthy=self.pick([[], [0]])) for entry in spec.devices]
            changes = [
                {"resources": spec.resources | {"cpu": self.pick([2000, 4000, 8000])}},
                {"meta": spec.meta | {"disk": self.pick(DISKS)}},
                {"devices": devices},
            ]
            self.do("update_node", replace(spec, **self.pick(changes)))

    def spoil_node(self):
        """Whatever starts on it fails, for a while."""
        for node in self._some_node():
            self.plane.bad_nodes.add(node.id)
            self.plane.later(self.pick([200, 2000]), self.plane.bad_nodes.discard, node.id)

    def drain(self):
        for node in self._some_node():
            names = [node.id]
            if self.random.random() < 0.3:
                rack = node.spec.meta.get("rack")
                names = [n.id for n in self.model.nodes.values() if n.spec.meta.get("rack") == rack]
            self.do("set_mode", names, "draining", self.pick([None, None, 0, 60, 600]))
            self.plane.later(
                self.pick([20, 300, 2000]), self.do, "set_mode", names, "eligible", None
            )

    def cordon(self):
        for node in self._some_node():
            self.do("set_mode", [node.id], "ineligible", None)
            self.plane.later(self.pick([20, 300]), self.do, "set_mode", [node.id], "eligible", None)

    # Moves

    def rebalance(self):
        goals = ["consolidate", "consolidate", "balance", "balance", "fit"]
        goal = self.pick(goals + ["relieve"] * 3 * ("usage" in self.features))
        if goal == "fit":
            jobs = (job for job in self.model.jobs.values() if not job.is_per_node)
            for job in self._some(filter(has_waiting, jobs)):
                self._propose(goal, None, job.id)
            return
        nodes = [node.id for _ in range(self.pick([0, 0, 1, 3])) for node in self._some_node()]
        if goal == "relieve":
            for node in self._some_node():
                picks = [pick_of(copy) for copy in node.copies.values() if copy.status == "running"]
                self.do("report_usage", picks, self.pick([1.5, 2, 3]))
        self._propose(goal, sorted(set(nodes)) or None, None)

    def make_room(self):
        """For a job that is a little too large for the room that any node has."""
        nodes = [node for node in self.model.nodes.values() if node.takes_work]
        free = [node.usable["cpu"] - requested(node.staying(), "cpu") for node in nodes]
        user = self.pick(USERS) if "users" in self.features else "default"
        cpu = max([0, *free]) + self.pick([250, 250, 500])
        job = self.jobs.plain_batch(user, self.pick([1, 1, 2]), cpu)
        job = replace(job, type=self.pick(["batch", "service"]), gang=self.random.random() < 0.3)
        self.do("submit", job)
        if self.random.random() < 0.8:
            self.do("schedule")
        self._propose("fit", None, job.id)
        self.plane.later(self.pick([30, 300]), self.do, "stop", job.id)

    def _propose(self, goal, nodes, job):
        max_moves = self.pick([1, 3, 100, 100])
        self.do("rebalance", goal, max_moves, nodes, job, self.pick([None, None, 0, 30]))
        deadline, delay = self._progress_deadline(), self.pick([None] * 5 + [0, 20, 200])
        if delay is None:
            self._move("move", deadline)
        if delay is not None or self.random.random() < 0.05:
            self.plane.later(delay or 0, self._move, "move", deadline)

    def move_by_hand(self):
        """Mostly of copies that may move, to nodes that have room for one of them."""
        model, is_careful = self.model, self.random.random() < 0.8
        copies = [copy for copy in model.copies.values() if not (is_careful and pin(model, copy))]
        wishes = []
        for copy in self.random.sample(copies, min(len(copies), self.pick([1, 3, 6]))):
            spec, nodes = spec_of(copy), [n for n in model.nodes.values() if n is not copy.node]
            if is_careful:
                nodes = [n for n in nodes if spec.suits(n) and fits(spec, n, n.staying())]
            wishes += [(pick_of(copy), node.id) for node in self._some(nodes)]
        self._move("move_by_hand", wishes, self._progress_deadline())

    def _progress_deadline(self):
        return self.pick([10, 100, 3600, 3600, None])

    def _move(self, *step):
        self.do(*step)
        for _ in range(self.pick([0, 0, 1, 1, 3]) if self.model.moves.live else 0):
            self.plane.later(self.pick([0, 0, 1, 3, 20]), self._upset)

    def _upset(self):
        if self.model.moves.live:
            self.pick(self.upsets)()

    def cancel_moves(self):
        self.do("cancel_moves")

    # The rest

    def set_user(self):
        self.do("set_user", *draw_user(self.random, self.features, self.capacity))

    def change_budget(self):
        budget = draw_budget(self.random)
        if budget.name in self.model.budgets and self.random.random() < 0.5:
            self.do("remove_budget", budget.name)
        else:
            self.do("set_budget", budget)

    def go_away(self):
        """The control plane is down for hours, in which its work grows old."""
        self.plane.now += self.pick([1, 5, 30]) * 3600
        self.do("outlast_holds")

    def stream(self):
        fair_share = self.model.config.fair_share
        if fair_share.hold_after is None or not fair_share.overtake or self.plane.size > 9:
            return
        # Work within a guarantee may use held room.
        features = self.features - {"guarantees"}
        for _ in range(3 * ("users" in features)):
            self.do("set_user", *draw_user(self.random, features, self.capacity, STREAM_USERS))
        self.do("stream", self.plane.is_released, self.jobs.stream(self.plane.size))

    def try_and_undo(self):
        node = self.pick([None, *self.model.nodes])
        job = self.jobs.job(list(self.model.nodes))
        self.do("try_and_undo", self.pick(["trial", "transaction"]), node, job, self.pick([0, 900]))

    def collect(self):
        self.do("gc", self.random.random() < 0.5)
