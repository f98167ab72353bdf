import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets; docs/data.md says where each comes from."""
    folder = os.environ.get("FAIRPACK_DATA")
    if folder and Path(folder).is_dir():
        return Path(folder)
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    give_up("set FAIRPACK_DATA to the folder of public data sets")
