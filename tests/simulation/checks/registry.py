"""Which checks run after which event.

A check takes the runner and the event's subject, and yields a sentence for each breach.
"""

BY_EVENT = {
    "call": [],  # a `Call`, whose events the runner's `log` has just read
    "no call": [],  # a dry run, a trial, a refused call or an undone transaction, in words
    "kept events": [],  # all that `events` lists, after an inspection or a collection of nodes
    "placing": [],  # a `Placing`, before the model has its rows
    "placed rows": [],  # the same once it has, unless the call was refused or a repeat
    "answer": [],  # a round's raw answer and a dry run's or None, before the model has followed it
    "round": [],  # a `Round`
    "start": [],  # the copies that have just become running
    "row": [],  # a row that `place` or a move placed
    "lost": [],  # a node, and the allocations that were returned as lost with it
    "deployment": [],  # a `Report`
    "refusal": [],  # "promote" or "revert", and the job for which it raised
    "forecast": [],  # each job's explanation just before a round, and that `Round`
    "inspection": [],  # a sample of rounds, for costly checks
    "holds": [],  # a larger sample, after which the model knows what is held
    "budgets": [],  # what `disruption_budgets` lists, after the same rounds and after a change
    "settled": [],  # the empty `Round` that ends a time without faults
    "outlasted": [],  # the ids of the jobs that had a hold, a long time without exits ago
    "stream": [],  # the `Wait` of each large job in a stream of small ones
    "question": [],  # the snapshot from before a call to `rebalance`, or what is then undone
    "proposal": [],  # a `Proposal`
    "move refusal": [],  # the moves of a call to `move`, and whether it raised
    "moves": [],  # a `MoveUpdate`, after each step and round while a move is not over
}


def after(event):
    def register(check):
        BY_EVENT[event].append(check)
        return check

    return register
