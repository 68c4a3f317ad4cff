import pytest

from stacktree import readers


@pytest.fixture
def read(tmp_path):
    """Reads one log, or a folder of files given by name."""

    def read(content):
        files = content if isinstance(content, dict) else {"job.log": content}
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return readers.read([tmp_path])

    return read
