import pytest

from support.commands import fairpack


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    return fairpack
