"""Ctrl-C, on a timer."""

import signal
from contextlib import contextmanager

import pytest

needs_timers = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")


@contextmanager
def ctrl_c():
    """Yields `press(seconds)`, which returns a list that is empty until the key has been pressed.

    Python drops an interruption that falls in a finaliser, so a loop must also look at the list.
    """
    pressed = []

    def interrupt(*_):
        pressed.append(True)
        raise KeyboardInterrupt

    def press(seconds):
        pressed.clear()
        signal.setitimer(signal.ITIMER_REAL, seconds)
        return pressed

    former = signal.signal(signal.SIGALRM, interrupt)
    try:
        yield press
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, former)
