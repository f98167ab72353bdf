"""Which build of fairpack this is, and which vector instructions it uses on this CPU."""

from fairpack._core import __version__, simd_level

__all__ = ["__version__", "simd_level"]
