"""A released import path, which programs and pickles name."""

from fairpack.sim.whatif import Loss, Move, Outcome, what_if

__all__ = ["Loss", "Move", "Outcome", "what_if"]
