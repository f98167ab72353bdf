"""Fences what a replaced active could still do to processes, which the store cannot prevent."""

import secrets
from pathlib import Path

from shim import write

import fairpack as fp


class Term:
    """One spell as the active. It lasts until another is written to the file.

    A shim reads the file while it holds its allocation's lock, and a new active writes it before
    it looks at any lock. So either the shim gives up, or the new active sees it running.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.id = secrets.token_hex(8)
        write(file, self.id)

    def check(self) -> None:
        if self.file.read_text() != self.id:
            raise fp.StoreError("another instance has become the active")
