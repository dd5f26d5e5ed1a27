"""Finding the checkpoint, and saying what is wrong where there is none."""

import json
import os
import pickle
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.corpus import Case, path_of
from tests.support.files import written, zip_bytes


def copy_of(case, tmp_path):
    return Path(shutil.copytree(Case(case).folder, tmp_path / "copy"))


@pytest.mark.parametrize(
    ("case", "paths"),
    [
        (
            "tf-bundle/multi-shard",
            ["", "checkpoint", "model.ckpt", "model.ckpt.index", "model.ckpt.data-00002-of-00003"],
        ),
        ("tf-bundle/strings", [""]),
        (
            "tf-bundle/savedmodel",
            ["", "model", "model/", "model/saved_model.pb", "model/variables", "model/variables/variables"],
        ),
        (
            "tf-v1/v1-sharded-partitioned",
            ["model.ckpt-10", "model.ckpt-10-?????-of-00002", "model.ckpt-10-00001-of-00002"],
        ),
        ("torch/sharded-bin", [""]),
        ("torch/dcp-two-ranks", ["", "ckpt/.metadata", "ckpt/__1_0.distcp"]),
        ("onnx/onnx-external", [""]),
    ],
)
def test_every_way_in(case, paths):
    for path in paths:
        Case(case).check(ch.load(f"{Case(case).folder}/{path}"))


def test_a_folder_of_several_lists_them(tmp_path):
    folder = copy_of("tf-bundle/manager-dir", tmp_path) / "run"
    (folder / "checkpoint").unlink()
    with pytest.raises(
        ch.AmbiguousCheckpointError, match=r"3 checkpoints: 'ckpt-10.index', 'ckpt-8.index', 'ckpt-9.index'"
    ):
        ch.open(folder)


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff# mine\r\nmodel_checkpoint_path: "ckpt-10"\r\n',
        "model_checkpoint_path:'ckpt-\\061\\060'",
        'model_checkpoint_path: "C:\\\\runs\\\\ckpt-10"',
        'model_checkpoint_path: "gs://bucket/run/ckpt-10"',
        'model_checkpoint_path: "../elsewhere/ckpt-10"',
        'all_model_checkpoint_paths: "ckpt-9"\n\n  model_checkpoint_path : "./ckpt-10"',
    ],
)
def test_state_files_as_people_have_them(tmp_path, text):
    folder = copy_of("tf-bundle/manager-dir", tmp_path) / "run"
    (folder / "checkpoint").write_bytes(text.encode())
    Case("tf-bundle/manager-dir").check(ch.load(folder))


def test_a_state_file_cannot_leave_its_folder(tmp_path):
    folder = copy_of("tf-bundle/manager-dir", tmp_path)
    for path in ("../run/ckpt-10", folder / "run/ckpt-10"):
        with pytest.raises(ch.CheckpointNotFoundError, match="not in its folder"):
            ch.open(written(folder / "other/checkpoint", f'model_checkpoint_path: "{path}"'.encode()).parent)


@pytest.mark.parametrize(
    "name", ["../outside", "a/../../outside", "..\\outside", "{tmp}/outside", "file://{tmp}/outside", "link"]
)
def test_a_shard_index_cannot_leave_its_folder(tmp_path, name):
    shutil.copy(path_of("torch/zip-state-dict"), tmp_path / "outside")
    index = written(
        tmp_path / "model/m.index.json", json.dumps({"weight_map": {"gain": name.format(tmp=tmp_path)}}).encode()
    )
    index.with_name("link").symlink_to(tmp_path / "outside")
    with pytest.raises(ch.UnsafePathError):
        ch.open(index)


def test_onnx_external_data_cannot_leave_its_folder(tmp_path):
    folder = copy_of("onnx/onnx-external", tmp_path)
    [data] = (path for path in folder.iterdir() if path.name not in ("model.onnx", "expected.json"))
    outside = "../" + "x" * (len(data.name) - 3)
    data.rename(folder / outside)
    with pytest.raises(ch.UnsafePathError):
        ch.open(
            written(
                folder / "model.onnx",
                (folder / "model.onnx").read_bytes().replace(data.name.encode(), outside.encode()),
            )
        )


def test_a_hub_cache_snapshot_of_links_opens(tmp_path):
    blobs, snapshot = copy_of("safetensors/safetensors-sharded", tmp_path), tmp_path / "snapshot"
    snapshot.mkdir()
    for blob in blobs.iterdir():
        (snapshot / blob.name).symlink_to(blob)
    Case("safetensors/safetensors-sharded").check(ch.load(snapshot))


def test_a_shard_index_saved_on_windows(tmp_path):
    index = copy_of("torch/sharded-bin", tmp_path) / "pytorch_model.bin.index.json"
    index.write_bytes(b"\xef\xbb\xbf" + index.read_bytes().replace(b"\n", b"\r\n"))
    Case("torch/sharded-bin").check(ch.load(index, format="torch"))


def test_an_index_that_names_itself(tmp_path):
    with pytest.raises(ch.CorruptCheckpointError, match="circle"):
        ch.open(written(tmp_path / "index", b'{"weight_map": {"w": "index"}}'))


def test_a_missing_shard_stops_only_its_own_tensors(tmp_path):
    folder = copy_of("tf-bundle/multi-shard", tmp_path)
    (folder / "model.ckpt.data-00001-of-00003").unlink()
    with ch.open(folder) as checkpoint:
        report = checkpoint.verify()
        assert report.damaged
        assert checkpoint.select(*report.checked).load()
        with pytest.raises(ch.CheckpointNotFoundError, match=r"data-00001-of-00003 is missing, and tensor 'block"):
            checkpoint.load()


def test_a_lone_shard_is_not_its_folders_checkpoint(tmp_path):
    case = Case("torch/sharded-bin")
    case.check(ch.load(case.folder / "pytorch_model.bin"))
    shard = shutil.copy(next(case.folder.glob("*00002-of*")), tmp_path)
    assert len(ch.open(shard)) > 0
    with pytest.raises(ch.CheckpointNotFoundError, match="one of 3 shards"):
        ch.open(tmp_path)


def test_a_missing_shard_of_an_index(tmp_path):
    folder = copy_of("torch/sharded-bin", tmp_path)
    next(folder.glob("*00002-of*")).unlink()
    with pytest.raises(ch.CheckpointNotFoundError, match=r"00002-of-00003\.bin is missing"):
        ch.open(folder)


@pytest.mark.parametrize(
    "case",
    [
        "torch/zip-state-dict",
        "torch/legacy-t14-state-dict",
        "safetensors/safetensors-dtypes",
        "pytorch1/v1-views",
        "megengine-graph/v2-convnet",
        "megengine-graph/v1-default",
        "gguf/gguf-plain",
        "flax/flax-params",
        "pickle/paddle-state-dict",
        "adept/typed-mlp",
        "onnx/onnx-raw-and-typed",
    ],
)
def test_a_cut_file_says_so(tmp_path, case):
    data = path_of(case).read_bytes()
    with pytest.raises(ch.CorruptCheckpointError, match=r"half is damaged.*cut short"):
        ch.load(written(tmp_path / "half", data[: len(data) * 3 // 4]))


def test_a_cut_data_shard_names_the_tensor(tmp_path):
    folder = copy_of("tf-bundle/dtypes-standard", tmp_path)
    os.truncate(folder / "ckpt.data-00000-of-00001", 100)
    with pytest.raises(ch.CorruptCheckpointError, match=r"data-00000-of-00001 is damaged: tensor '.*cut short"):
        ch.load(folder)


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", ch.UnknownFormatError, "is empty"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
            ch.UnknownFormatError,
            "Git LFS pointer",
        ),
        (b"<!DOCTYPE html>\n<html></html>", ch.UnknownFormatError, "HTML page"),
        (b"just some text", ch.UnknownFormatError, "no known checkpoint format"),
        (b'{"model_type": "bert"}', ch.UnknownFormatError, "no known checkpoint format"),
        (b"\x28\xb5\x2f\xfd....", ch.UnknownFormatError, "zstd"),
        (zlib.compress(bytes(99)), ch.UnknownFormatError, "zlib"),
        (b"mgb0001" + bytes(99), ch.UnsupportedFormatError, "mgb0001"),
        (b"\x20\0\0\0PTMF" + bytes(99), ch.UnsupportedFormatError, "mobile flatbuffer"),
        (zip_bytes({"m/archive_format": b"pt2", "m/models/model.json": b"{}"}), ch.UnsupportedFormatError, r"\.pt2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_readable_checkpoint_is_named(tmp_path, data, error, cause):
    path = written(tmp_path / "model.safetensors", data)
    for function in (ch.open, ch.identify):
        with pytest.raises(error, match=rf"model\.safetensors.*{cause}"):
            function(path)


def test_a_cloned_repository_without_lfs(tmp_path):
    written(tmp_path / "model.safetensors", b"version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ch.UnknownFormatError, match="git lfs pull"):
        ch.open(tmp_path)


def test_an_unzipped_torch_file_is_named(tmp_path):
    shutil.unpack_archive(path_of("torch/zip-state-dict"), tmp_path, "zip")
    with pytest.raises(ch.UnsupportedFormatError, match="unzipped"):
        ch.open(tmp_path)


def test_an_archive_is_not_torchs_for_having_a_data_pkl(tmp_path):
    members = {"run/data.pkl": pickle.dumps([1]), "run/model.pt": path_of("torch/zip-views").read_bytes()}
    with pytest.raises(ch.AmbiguousCheckpointError, match=r"model\.pt"):
        ch.open(written(tmp_path / "run.zip", zip_bytes(members)))


def test_a_damaged_name_cannot_hide_the_byte_order(tmp_path):
    before, _, after = path_of("torch/zip-big-endian").read_bytes().rpartition(b"byteorder")
    with pytest.raises(ch.CorruptCheckpointError, match="disagree"):
        ch.open(written(tmp_path / "model", before + b"byteordes" + after))


def test_orbax_is_refused_by_name(tmp_path):
    written(tmp_path / "7/_CHECKPOINT_METADATA", b"{}")
    with pytest.raises(ch.UnsupportedFormatError, match="Orbax"):
        ch.open(tmp_path)


def test_absent_paths_and_formats(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent does not exist"):
        ch.open(tmp_path / "absent")
    with pytest.raises(ch.OptionError, match="'tf-bundle'"):
        ch.open(path_of("torch/zip-views"), format="tf")
    with pytest.raises(ch.CheckpointError):
        ch.open(path_of("torch/zip-views"), format="safetensors")


def test_colliding_names_are_kept_apart(tmp_path):
    arrays = ch.load(
        written(tmp_path / "model", pickle.dumps({"a.b": np.array(1), "a": {"b": np.array(2)}, "a.b#2": np.array(3)}))
    )
    assert {name: int(array) for name, array in arrays.items()} == {"a.b": 1, "a.b#2": 2, "a.b#2#2": 3}


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ch.MissingDependencyError, match="pip install h5py"):
        ch.open(path_of("keras/keras-v3"))


def test_plugins_are_found_by_entry_point(tmp_path):
    written(tmp_path / "idx-1.0.dist-info/METADATA", b"Name: idx\nVersion: 1.0\n")
    written(tmp_path / "idx-1.0.dist-info/entry_points.txt", b"[checkpoint_hub.formats]\nidx = idx_backend:backend\n")
    path = written(tmp_path / "labels", bytes.fromhex("00000801 00000002 0709"))
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, (tmp_path, Path(__file__).parents[2] / "examples/plugin")))
    }
    listing = json.loads(
        subprocess.check_output([sys.executable, "-m", "checkpoint_hub", "ls", "--json", path], env=environment)
    )
    assert (listing["format"], listing["tensors"][0]["shape"]) == ("idx", [2])


def test_a_paddle_file_with_the_suffix_of_torchs_chunks(tmp_path):
    assert list(ch.open(written(tmp_path / "0_0.distcp", pickle.dumps({"w": np.ones(2)})))) == ["w"]


def test_a_shard_index_may_name_containers_and_its_shards_may_disagree(tmp_path):
    written(tmp_path / "1.bin", pickle.dumps({"w": np.ones(2), "extra": {"scale": np.ones(1)}, "step": 1, "lr": 0.1}))
    written(tmp_path / "2.bin", pickle.dumps({"v": np.ones(2), "step": 2, "lr": 0.1}))
    index = tmp_path / "model.index.json"
    index.write_text(json.dumps({"weight_map": {"w": "1.bin", "extra": "1.bin", "v": "2.bin"}}))
    with ch.open(index) as checkpoint:
        assert (set(checkpoint), checkpoint.metadata) == (
            {"w", "v", "extra.scale"},
            {"step": 1, "lr": 0.1, "step#2": 2},
        )
    index.write_text(json.dumps({"weight_map": {"ext": "1.bin"}}))
    with pytest.raises(ch.CorruptCheckpointError, match="no such tensor"):
        ch.open(index)


def test_a_link_in_a_tar_leads_only_to_another_member(tmp_path):
    (tmp_path / "repo/snapshot").mkdir(parents=True)
    written(tmp_path / "repo/blob", pickle.dumps({"w": np.ones(2)}))
    (tmp_path / "repo/snapshot/inner").symlink_to("../blob")
    (tmp_path / "repo/snapshot/outer").symlink_to(tmp_path / "repo/blob")
    archive = shutil.make_archive(tmp_path / "packed", "tar", tmp_path / "repo")
    assert list(ch.open(f"tar://snapshot/inner::{archive}")) == list(ch.open(archive)) == ["w"]
    with pytest.raises(ch.CheckpointNotFoundError):
        ch.open(f"tar://snapshot/outer::{archive}")
