"""A released import path, which programs and pickles name."""

from fairpack.sim.whatif.stranded import Stranded

__all__ = ["Stranded"]
