import errno

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from speechpt.errors import StoreError
from speechpt.util.paths import Remote, locate
from speechpt.util.text_files import read_lines


class HierarchicalBucket(MemoryFileSystem):
    """An object store in which a write creates the folders above it, and they outlive their files."""

    async_impl = True

    def _open(self, path, mode="rb", **options):
        if "w" in mode:
            self.makedirs(self._parent(path), exist_ok=True)
        return super()._open(path, mode, **options)

    def cp_file(self, source, target):
        self.pipe_file(target, self.cat_file(source))


@pytest.fixture(params=["disk", "memory", "hierarchical", "s3"])
def folder(request, tmp_path):
    if request.param == "hierarchical":
        return Remote(f"/{tmp_path.name}", HierarchicalBucket(), "memory")
    if request.param == "s3":
        return locate(request.getfixturevalue("bucket")) / "run"
    return locate(tmp_path if request.param == "disk" else f"memory://{tmp_path.name}")


def test_moving_and_removing_leave_no_empty_folder(folder):
    for name in ("checkpoint_1/a", "checkpoint_1/inner/deeper/b[1]", "checkpoint_10/a"):
        (folder / name).write(b"data")
    (folder / "checkpoint_1").move(folder / "moved")
    assert folder.names() == ["checkpoint_10", "moved"]
    assert (folder / "moved/inner/deeper/b[1]").read() == b"data"
    (folder / "moved").remove()
    (folder / "never written").remove()
    assert folder.names() == ["checkpoint_10"]


def test_a_folder_that_a_web_console_made_is_removed(bucket):
    run = locate(bucket) / "run"
    run.store.call_s3("put_object", Bucket=run.parent.path, Key="run/checkpoint_1/", Body=b"")
    (run / "checkpoint_1" / "a").write(b"data")
    (run / "checkpoint_1").remove()
    assert run.names() == []


def test_a_stalled_gcs_request_times_out_and_a_long_transfer_does_not(monkeypatch):
    given = {}

    def stand_in(url, **options):
        given.update(options)
        return MemoryFileSystem(), "bucket/run"

    monkeypatch.setattr(fsspec, "url_to_fs", stand_in)
    locate("gs://bucket/run")
    timeout = given["requests_timeout"]
    assert (timeout.sock_connect, timeout.sock_read, timeout.total) == (30, 60, None)


def test_text_that_breaks_off_in_a_store_gives_its_error_and_no_half_line(tmp_path, monkeypatch):
    def first_block_only(place, start, end):
        if start:
            raise StoreError(errno.EIO, "the line is down")
        return place.read()[start:end]

    file = locate(f"memory://{tmp_path.name}/train.tsv")
    file.write(b"a.wav\t32000\n" * 100_000)
    monkeypatch.setattr("speechpt.util.byte_range.FETCHED_WHOLE", 0)
    monkeypatch.setattr(Remote, "read_range", first_block_only)
    lines = set()
    with pytest.raises(StoreError, match="the line is down"):
        lines.update(read_lines(file))
    assert lines == {"a.wav\t32000"}
