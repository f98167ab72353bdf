import pytest
from click.testing import CliRunner

from fairpack.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs the command line in an empty folder, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def cli(*arguments, code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return cli
