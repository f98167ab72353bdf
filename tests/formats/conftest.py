import pytest

import fairpack as fp


@pytest.fixture
def load(tmp_path):
    """Writes a file and reads it as what its name begins with: nodes, jobs or config."""

    def load(name, content):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return getattr(fp.formats, f"load_{name.split('.')[0]}")(path)

    return load


@pytest.fixture
def refusal(load):
    def refusal(name, content):
        with pytest.raises(fp.FileError) as caught:
            load(name, content)
        assert caught.value.path.endswith(name)
        return caught.value

    return refusal
