"""Traces: logs of jobs, in the Standard Workload Format or as CSV."""

from fairpack.formats.trace.model import Skipped, Trace, TraceJob

__all__ = ["Skipped", "Trace", "TraceJob"]
