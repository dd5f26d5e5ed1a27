"""A write that is killed or fails leaves the old checkpoint whole."""

import io
import os
import resource
import signal
import stat
from itertools import count
from sys import setprofile

import fsspec
import numpy as np
import pytest
import s3fs
from fsspec.implementations.local import LocalFileSystem

import checkpoint_hub as ch
from checkpoint_hub.formats.pytorch1 import RecordReader, RecordWriter
from tests.support.corpus import path_of
from tests.support.writing import FORMATS, contents, stored, summaries, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
OLD, NEW = weights(1), weights(2)
_CHANGING_CALLS = {"write", "link", "replace", "unlink"}


def in_child(action):
    """The exit status of `action` in a process of its own."""
    if pid := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    status = 1
    try:
        status = action() or 0
    finally:
        os._exit(status)


def killed_at(step, save, is_step):
    """Whether `save` was killed at that step, or else ended before it."""

    def action():
        steps = count()

        def watch(frame, event, argument):
            if is_step(frame, event, argument) and next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)

        setprofile(watch)
        save()

    status = in_child(action)
    assert status in (0, -signal.SIGKILL)
    return bool(status)


def changes_the_disk(_, event, function):
    return event == "c_call" and function.__name__ in _CHANGING_CALLS


def current(url):
    """As other loaders choose: the single file if there is one, and otherwise the index."""
    return index if not os.path.exists(url) and os.path.exists(index := f"{url}.index.json") else url


def sweep(url, format, old_size, new_size, is_step=changes_the_disk, **options):
    """Kill a write at each of its steps. The checkpoint must be the old one up to some step, and then the new."""
    seen = []
    for step in count():
        ch.save(OLD, url, format, max_shard_size=old_size, **options)
        killed = killed_at(step, lambda: ch.save(NEW, url, format, max_shard_size=new_size, **options), is_step)
        seen.append([summaries(OLD), summaries(NEW)].index(stored(current(url), **options)))
        if not killed:
            assert seen == sorted(seen)
            assert (seen[0], seen[-1]) == (0, 1)
            return


@pytest.mark.parametrize("format", FORMATS)
def test_a_kill_at_any_point_of_a_plain_write(format, tmp_path):
    sweep(tmp_path / "model.x", format, None, None)


@pytest.mark.parametrize("format", ["safetensors", "tf-bundle"])
@pytest.mark.parametrize(("old_size", "new_size"), [(300, 300), (300, 1), (None, 300), (300, None)])
def test_a_kill_at_any_point_of_a_sharded_write(format, old_size, new_size, tmp_path):
    sweep(tmp_path / "model.x", format, old_size, new_size)


def test_kill_after_kill_and_then_a_clean_folder(tmp_path):
    def save():
        ch.save(NEW, tmp_path / "model", "tf-bundle", max_shard_size=300)

    ch.save(OLD, tmp_path / "model", "tf-bundle", max_shard_size=300)
    for step in range(30):
        killed_at(step, save, changes_the_disk)
        assert stored(tmp_path / "model") in (summaries(OLD), summaries(NEW))
    save()
    assert sorted(contents(tmp_path)) == ["model.data-00000-of-00002", "model.data-00001-of-00002", "model.index"]


def test_no_shard_shows_until_all_are_written(tmp_path):
    def writes_a_file(_, event, function):
        return event == "c_call" and function.__name__ == "write"

    assert killed_at(3, lambda: ch.save(NEW, tmp_path, max_shard_size=1), writes_a_file)
    with pytest.raises(ch.UnknownFormatError, match="holds no checkpoint"):
        ch.open(tmp_path)


def test_a_kill_at_any_point_on_s3(s3_options):
    def uses_the_store(frame, event, _):
        return (
            event == "call"
            and frame.f_code.co_name in ("commit", "copy", "remove")
            and (frame.f_code.co_filename.endswith(("store_destination.py", "s3fs/core.py")))
        )

    sweep("s3://bucket/killed/model", "tf-bundle", None, None, uses_the_store, storage_options=s3_options)


@pytest.mark.parametrize("nameless", [True, False])
@pytest.mark.parametrize("shard_size", [None, 300])
def test_a_full_disk_is_a_typed_error_and_changes_nothing(nameless, shard_size, tmp_path, monkeypatch):
    if not nameless:
        monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    ch.save(OLD, tmp_path, max_shard_size=shard_size)
    before = contents(tmp_path)

    def action():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        with pytest.raises(ch.StorageError, match="File too large"):
            ch.save(NEW | {"large": np.ones(1 << 16)}, tmp_path, max_shard_size=shard_size)

    assert in_child(action) == 0
    assert contents(tmp_path) == before


@pytest.mark.parametrize("shard_size", [None, 300])
def test_a_failed_upload_leaves_the_old_object_and_no_parts(shard_size, s3_options):
    url, system = f"s3://bucket/failed-{shard_size}/model.safetensors", s3fs.S3FileSystem(**s3_options)
    options = {"max_shard_size": shard_size, "storage_options": s3_options}
    old = ch.save(OLD, url, **options)
    # The first part of the upload is out by the time that the last value overflows.
    large = np.zeros(40 << 20, np.float32)
    large[-1] = 1e9
    with pytest.raises(ch.UnsupportedTensorError):
        ch.save(NEW | {"large": large}, url, dtype="float16", **options)
    assert stored(old.url, storage_options=s3_options) == summaries(OLD)
    assert sorted(f"s3://{name}" for name in system.ls(url.rpartition("/")[0], refresh=True)) == sorted(old.files)
    assert not [upload for upload in system.list_multipart_uploads("bucket") if "failed" in upload["Key"]]


def test_an_absent_bucket_is_a_typed_error(s3_options):
    with pytest.raises(ch.StorageError, match=r"s3://absent/model.pt"):
        ch.save(NEW, "s3://absent/model.pt", storage_options=s3_options)


def test_from_http_to_s3(tmp_path, server, s3_options):
    ch.save(NEW, tmp_path / "in.pt")
    report = ch.convert(f"{server.url}/in.pt", "s3://bucket/from-http/", max_shard_size=300, storage_options=s3_options)
    assert report.url == "s3://bucket/from-http/model.safetensors.index.json"
    assert stored("s3://bucket/from-http", storage_options=s3_options) == summaries(NEW)


def test_stores_with_and_without_commits(tmp_path):
    class Mounted(LocalFileSystem):
        protocol = "mounted"

        @classmethod
        def _strip_protocol(cls, path):
            return path.removeprefix("mounted://")

    fsspec.register_implementation("mounted", Mounted, clobber=True)
    for url in (f"memory://{tmp_path.name}/model", f"mounted://{tmp_path}/new/model"):
        for tensors in (OLD, NEW):
            ch.save(tensors, url, "tf-bundle")
        with pytest.raises(ch.UnsupportedTensorError):
            ch.save({"huge": np.array(1e9)}, url, "tf-bundle", dtype="float16")
        assert stored(url) == summaries(NEW)
    assert sorted(contents(tmp_path / "new")) == ["model.data-00000-of-00001", "model.index"]


def test_permissions_stay_and_a_link_is_replaced_not_followed(tmp_path):
    ch.save(OLD, tmp_path / "blob.pt")
    (tmp_path / "blob.pt").chmod(0o600)
    (tmp_path / "link.pt").symlink_to("blob.pt")
    ch.save(NEW, tmp_path / "link.pt")
    assert stored(tmp_path / "blob.pt") == summaries(OLD)
    assert stat.S_IMODE((tmp_path / "link.pt").lstat().st_mode) == 0o600


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe.pt")
    with pytest.raises(ch.OptionError, match="pipe"):
        ch.save(NEW, tmp_path / "pipe.pt")
    assert (tmp_path / "pipe.pt").is_fifo()


@pytest.mark.parametrize("case", ["records-sizes", "records-foreign-json", "empty", "v2-source-script"])
def test_records_written_to_a_path_have_the_original_framing(case, tmp_path):
    original = path_of(f"pytorch1/{case}")
    filler, copy = original.read_bytes()[63], tmp_path / "copy.pt"
    with (
        RecordReader(original) as reader,
        RecordWriter(copy, version=reader.version, filler=filler) as writer,
    ):
        for key, payload in reader:
            assert writer.write(payload) == key
        assert not copy.exists()
    assert copy.read_bytes() == original.read_bytes()


def test_a_record_writer_that_fails_publishes_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), RecordWriter(tmp_path / "out.pt") as writer:
        writer.write(np.ones((300, 300)))
        writer.write(1 / 0)
    writer = RecordWriter(tmp_path / "out.pt")
    with pytest.raises(ch.OptionError, match="announced"):
        writer.write_pieces([b"short"], 100)
    writer.close()
    assert not contents(tmp_path)


def test_a_record_may_be_any_array():
    file, array = io.BytesIO(), np.arange(6).reshape(2, 3).T
    with RecordWriter(file) as writer:
        writer.write(array)
    with RecordReader(file) as reader:
        assert reader.last() == array.tobytes()
