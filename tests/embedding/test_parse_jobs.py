import pytest

import fairpack as fp


@pytest.mark.parametrize(
    "content",
    ['{"id": "é", "cpu": 5}', "id: é\r\ncpu: 5".encode("utf-16"), "\ufeffid,cpu\né,5\n".encode()],
)
def test_content_reads_like_a_file(content, tmp_path):
    file = tmp_path / "jobs"
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    (job,) = fp.formats.parse_jobs(content)
    assert (job.id, [job]) == ("é", fp.formats.load_jobs(file))


@pytest.mark.parametrize("content", ["", "\ud800", b"\0\0\0", '{"id": ', None])
def test_bad_content(content):
    with pytest.raises(fp.InputError, match=r"^(body|content)"):
        fp.formats.parse_jobs(content, "body")
