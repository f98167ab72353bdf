"""Where the public data sets are; docs/data.md says where each comes from."""

import os
import sys
from pathlib import Path


def data_path(name: str) -> Path:
    """A folder or a file of them. Without it there is nothing to measure, so this exits."""
    folder = os.environ.get("FAIRPACK_DATA")
    if not folder or not Path(folder, name).exists():
        sys.exit(f"set FAIRPACK_DATA to a folder of public data sets that has {name}")
    return Path(folder, name)
