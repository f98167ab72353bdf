from pathlib import Path

import pytest
from click.testing import CliRunner

from fairpack import cli


@pytest.fixture
def fairpack(tmp_path, monkeypatch):
    """Runs a command line in a folder of its own. Keywords are files to write first."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*arguments, **files):
        for name, text in files.items():
            Path(name.replace("_", ".")).write_text(text)
        words = [
            word for a in arguments for word in (a.split() if isinstance(a, str) else [str(a)])
        ]
        result = CliRunner().invoke(cli.main, words)
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run
