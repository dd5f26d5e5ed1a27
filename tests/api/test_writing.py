import io
import json
import tracemalloc
import zipfile
from concurrent.futures import ProcessPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import checkpoint_hub as ch
from tests.support.corpus import Case, cases, path_of
from tests.support.writing import FORMATS, contents, converted, stored, summaries, weights

every_format = pytest.mark.parametrize("format", FORMATS)


@every_format
def test_the_corpus_reads_back_as_its_frameworks_read_it(format, tmp_path):
    # The others get the whole corpus in tests/frameworks, where their own frameworks read it.
    for case in cases() if format == "pytorch1" else cases()[FORMATS.index(format) :: 7]:
        report, left_out = converted(case, tmp_path / "out.x", format)
        assert report is None or ch.identify(report.url) == format
        case.check((ch.load(report.url) if report else {}) | left_out)


@every_format
def test_any_layout_in_memory_is_written_by_its_values(format, tmp_path):
    base = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    given = {
        "transposed": base.transpose(2, 0, 1),
        "fortran": np.asfortranarray(base),
        "reversed": base[:, ::-1, ::2],
        "broadcast": np.broadcast_to(base[0, 0], (3, 4)),
        "big_endian": base.astype(">f4"),
        "plain": base,
        "tied": base,
    }
    ch.save(given, tmp_path / "out.x", format)
    with ch.open(tmp_path / "out.x") as checkpoint:
        assert {name: array.tolist() for name, array in checkpoint.items()} == {n: a.tolist() for n, a in given.items()}
        assert checkpoint.info("tied").tied_to == ("plain" if format in ("torch", "pickle", "pytorch1") else None)


@every_format
def test_the_same_input_gives_the_same_bytes(format, tmp_path):
    sharding = {"max_shard_size": 300} if format in ("safetensors", "torch", "tf-bundle") else {}
    ch.save(weights(1), tmp_path / "b/out.x", format, **sharding)
    for folder in "ab":
        report = ch.save(weights(), tmp_path / folder / "out.x", format, **sharding)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert report.nbytes == sum(map(len, contents(tmp_path / "b").values()))
    assert sorted(report.files) == sorted(map(str, (tmp_path / "b").iterdir()))


@every_format
def test_a_checkpoint_converts_onto_itself(format, tmp_path):
    ch.save(weights(), tmp_path / "model.x", "safetensors")
    for _ in range(2):
        ch.convert(tmp_path / "model.x", tmp_path / "model.x", format, exclude="layer0.*")
    assert ch.identify(tmp_path / "model.x") == format
    assert stored(tmp_path / "model.x") == summaries(dict(list(weights().items())[1:]))


@pytest.mark.parametrize(
    ("format", "name", "array", "cause"),
    [
        ("safetensors", "text", np.array([b"a"], object), "no bytes"),
        ("safetensors", "__metadata__", np.ones(1), "reserves"),
        ("safetensors", "\udcff", np.ones(1), "not UTF-8"),
        ("torch", "small", np.ones(1, ml_dtypes.int4), "no int4"),
        ("tf-bundle", "", np.ones(1), "reserves"),
        ("npz", "half", np.ones(1, ml_dtypes.bfloat16), "dtype="),
        ("npz", "../up", np.ones(1), "not safe"),
        ("npz", "layer0.weight.npy", np.ones(1), "Rename"),
        ("adept", "step", np.ones((), np.float32), "0-d"),
        ("megengine-graph", "count", np.ones(1, np.int64), "no int64"),
        ("pytorch1", "wave", np.ones(1, np.complex64), "no complex64"),
    ],
)
def test_a_tensor_that_does_not_fit_stops_the_job_before_it_starts(format, name, array, cause, tmp_path):
    with pytest.raises(ch.UnsupportedTensorError, match=cause) as raised:
        ch.save(weights() | {name: array}, tmp_path / "new/out.x", format)
    assert repr(name) in str(raised.value)
    assert not any(tmp_path.iterdir())


def test_scales_are_kept_or_refused_or_dropped_on_request(tmp_path):
    with ch.open(path_of("torch/zip-quantized")) as source:
        quantized = [name for name in source if source.info(name).quantization]
        with pytest.raises(ch.UnsupportedTensorError, match=r"scales would be dropped.*dequantize"):
            ch.save(source, tmp_path / "out.safetensors")
        assert ch.save(source, tmp_path / "bare.safetensors", drop_scales=True).dropped_scales == quantized
        ch.save(source, tmp_path / "real.safetensors", dequantize=True)
        assert stored(tmp_path / "real.safetensors") == summaries(source.dequantize())
        with ch.open(ch.save(source, tmp_path / "out.pt").url) as copy:
            assert [copy.info(name) for name in copy] == [source.info(name) for name in source]


@pytest.mark.parametrize(
    ("format", "carried"),
    [
        ("torch", {"epoch": 2, "args.name": "run", "raw": b"\xff"}),
        ("pickle", {"epoch": 2, "args.name": "run", "raw": b"\xff"}),
        ("safetensors", {"epoch": "2", "args.name": "run"}),
        ("npz", {}),
    ],
)
def test_metadata_is_carried_or_reported(format, carried, tmp_path):
    first = ch.save(
        weights() | {"epoch": 2, "args": {"name": "run"}, "raw": b"\xff", "odd": {1}}, tmp_path / "first.pt"
    )
    assert first.dropped_metadata == ["odd"]
    report = ch.convert(first.url, tmp_path / "out.x", format)
    with ch.open(report.url) as checkpoint:
        assert checkpoint.metadata == carried
    assert {*report.dropped_metadata, *carried} == {"epoch", "args.name", "raw"}


def test_entries_without_an_array_are_reported(tmp_path):
    with ch.open(path_of("torch/zip-meta")) as source:
        assert ch.save(source, tmp_path / "out.pt").skipped == source.skipped != {}


def test_a_cast_that_overflows_leaves_the_old_file(tmp_path):
    ch.save(weights(), tmp_path / "out.pt")
    before = contents(tmp_path)
    with pytest.raises(ch.UnsupportedTensorError, match=r"'huge'.*range of float16"):
        ch.save(weights(1) | {"huge": np.array([1e6])}, tmp_path / "out.pt", dtype="float16")
    assert contents(tmp_path) == before


def test_a_damaged_source_publishes_nothing(tmp_path):
    ch.save(weights(), tmp_path / "in.pt")
    data = (tmp_path / "in.pt").read_bytes()
    (tmp_path / "in.pt").write_bytes(data.replace(weights()["layer3.weight"].tobytes()[:8], bytes(8)))
    with pytest.raises(ch.ChecksumError):
        ch.convert(tmp_path / "in.pt", tmp_path / "out.safetensors", max_shard_size=100)
    assert list(contents(tmp_path)) == ["in.pt"]


def test_a_source_that_lists_one_thing_and_gives_another_is_caught(tmp_path):
    class Liar(ch.TensorSource):
        def names(self):
            return ["w"]

        def info(self, name):
            return ch.TensorInfo(name, "float32", (3,))

        def read_many(self, names):
            return {"w": np.zeros(2, np.float32)}

    with pytest.raises(ch.UnsupportedTensorError, match="'w' are not the float32"):
        ch.save(Liar(), tmp_path / "out.safetensors")
    assert not contents(tmp_path)


def test_selection_and_dtype(tmp_path):
    ch.save(weights() | {"layer9.steps": np.arange(3)}, tmp_path / "in.pt")
    report = ch.convert(
        tmp_path / "in.pt", tmp_path / "out.npz", select="layer?.*", exclude=["*[*", "layer1*"], dtype="float16"
    )
    wanted = {name: array.astype(np.float16) for name, array in weights().items() if name != "layer1.weight"}
    with np.load(report.url) as archive:
        assert summaries(archive) == summaries(wanted | {"layer9.steps": np.arange(3)})


def test_shards_follow_the_size_and_keep_ties_together(tmp_path):
    tensors = weights()
    report = ch.save(tensors | {"head": tensors["layer0.weight"]}, tmp_path / "out", "torch", max_shard_size="0.3kB")
    index = json.loads((tmp_path / "out/pytorch_model.bin.index.json").read_text())
    assert [name[-18:-4] for name in index["weight_map"].values()] == ["00001-of-00002"] * 3 + ["00002-of-00002"] * 2
    assert all(zipfile.ZipFile(file).testzip() is None for file in report.files[1:])
    with ch.open(tmp_path / "out") as checkpoint:
        assert checkpoint.info("head").tied_to == "layer0.weight"


def test_one_layout_replaces_the_other_but_never_the_source(tmp_path):
    (tmp_path / "other-00001-of-00002.safetensors").touch()
    target, shards = tmp_path / "model.safetensors", [f"model-0000{at}-of-00002.safetensors" for at in (1, 2)]

    def files():
        return sorted(name for name in contents(tmp_path) if name.startswith("model"))

    ch.save(weights(), target)
    ch.save(weights(), target, max_shard_size=1)
    ch.save(weights(), target, max_shard_size=300)
    assert files() == [*shards, "model.safetensors.index.json"]
    ch.convert(tmp_path, target, select="layer0*")
    assert files() == [*shards, "model.safetensors", "model.safetensors.index.json"]
    ch.save(weights(), target)
    assert files() == ["model.safetensors"]
    assert (tmp_path / "other-00001-of-00002.safetensors").exists()


def test_a_source_that_only_resembles_the_target_is_kept(tmp_path):
    shard = ch.save(weights(), tmp_path / "model.safetensors", max_shard_size=300).files[1]
    ch.convert(shard, tmp_path / "model.safetensors")
    assert stored(tmp_path / "model.safetensors.index.json") == summaries(weights())
    ch.save(weights(), tmp_path / "last.ckpt", "torch")
    ch.convert(tmp_path / "last.ckpt", tmp_path / "last.ckpt.index", select="layer0*")
    assert stored(tmp_path / "last.ckpt") == summaries(weights())


@pytest.mark.parametrize("folder", ["run a", "run\u3000a", "run\xa0a"])
def test_a_source_is_known_by_any_path_and_from_anywhere(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    report = ch.save(weights(), f"{folder}/", max_shard_size=300)
    with ch.open(report.url) as source:
        assert source.files == report.files
        monkeypatch.chdir(folder)
        ch.save(source.select("layer0*"), "model.safetensors")
    assert stored(tmp_path / report.url) == summaries(weights())


def test_a_folder_that_is_converted_onto_itself_is_replaced(tmp_path):
    ch.save(weights(), tmp_path, max_shard_size=300)
    ch.convert(tmp_path, tmp_path, dtype="float16")
    assert [file.name for file in tmp_path.iterdir()] == ["model.safetensors"]


@pytest.mark.parametrize("neighbour", ["last.ckpt", "last.ckpt/inside"])
@pytest.mark.parametrize("overwrite", [True, False])
def test_a_bundle_leaves_what_is_named_like_its_prefix(tmp_path, neighbour, overwrite):
    ch.save(weights(), tmp_path / neighbour, "torch")
    ch.save({"other": np.ones(1)}, tmp_path / "last.ckpt.index", overwrite=overwrite)
    assert stored(tmp_path / neighbour) == summaries(weights())


@pytest.mark.parametrize("name", ["Llama-3.1-8B", "Mistral-7B-v0.1", "Phi-3.5-mini"])
def test_a_version_number_is_no_suffix(tmp_path, name):
    report = ch.save(weights(), tmp_path / name, max_shard_size=300)
    assert report.url == str(tmp_path / name / "model.safetensors.index.json")


@pytest.mark.parametrize("name", ["out.pt", "out.pkl"])
def test_nested_metadata_and_numpy_scalars_are_carried(tmp_path, name):
    endless = []
    endless.append(endless)
    metadata = {"config": {"sizes": (2, [3])}, "score": np.mean([0.5, 1]), "endless": endless}
    assert ch.save(weights(), tmp_path / name, metadata=metadata).dropped_metadata == ["endless"]
    assert ch.open(tmp_path / name).metadata == {"config.sizes.0": 2, "config.sizes.1.0": 3, "score": 0.75}


def test_a_route_too_deep_for_an_object_graph_is_refused(tmp_path):
    with pytest.raises(ch.UnsupportedTensorError, match="too deep"):
        ch.save({"a/" * 2000 + ".ATTRIBUTES/VARIABLE_VALUE": np.ones(1)}, tmp_path / "out.index")


def test_a_state_file_from_windows_is_extended(tmp_path):
    (tmp_path / "checkpoint").write_bytes(b'\xef\xbb\xbfall_model_checkpoint_paths: "old"\r\n')
    ch.save(weights(), tmp_path / "new.index", state_file=True)
    assert (tmp_path / "checkpoint").read_text().count("all_model_checkpoint_paths") == 2


def test_a_file_object_gets_the_same_bytes_as_a_path(tmp_path):
    file = io.BytesIO()
    assert ch.save(weights(), file, "torch").nbytes == len(file.getvalue())
    ch.save(weights(), tmp_path / "out.pt")
    assert file.getvalue() == (tmp_path / "out.pt").read_bytes()


@pytest.mark.parametrize(
    ("target", "options", "cause"),
    [
        ("out.ckpt", {}, "suffix does not say"),
        ("out.x", {"format": "gguf"}, "no format that can be written"),
        ("out.npz", {"max_shard_size": 10}, "no shards"),
        ("out.pt", {"max_shard_size": "lots"}, "no size"),
        ("out.pt", {"object_graph": True}, "no option 'object_graph'"),
        ("out.mge", {"like": path_of("torch/zip-state-dict")}, "no whole MegEngine"),
        ("http://127.0.0.1/out.pt?token=secret", {"format": "torch"}, r"out\.pt can only be read"),
    ],
)
def test_bad_options_are_explained(target, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ch.OptionError, match=cause):
        ch.save(weights(), target, **options)
    assert not contents(tmp_path)


def test_names_that_collide_are_refused(tmp_path):
    with pytest.raises(ch.OptionError, match=r"both be named 'a.b'"):
        ch.save({"a.b": np.ones(1), "a": {"b": np.zeros(1)}}, tmp_path / "out.pt")


@pytest.mark.parametrize("case", cases("megengine-graph/*"), ids=lambda case: case.id)
def test_a_dump_with_its_own_weights_is_the_same_file(case, tmp_path):
    ch.convert(case.path, tmp_path / "out.mge", like=case.path)
    assert (tmp_path / "out.mge").read_bytes() == case.path.read_bytes()


def test_like_checks_every_tensor_against_the_dump(tmp_path):
    like, target = path_of("megengine-graph/v2-convnet"), tmp_path / "out.mge"
    old, bias = ch.load(like), {"fc.bias": np.ones(5, np.float32)}
    for tensors, cause in (
        (bias, "would keep the old values"),
        (old | {"fc.bias": np.ones(6, np.float32)}, r"has float32 \(5,\)"),
        (old | {"extra": np.ones(6, np.float32)}, "no tensor of that name"),
    ):
        with pytest.raises(ch.UnsupportedTensorError, match=cause):
            ch.save(tensors, target, like=like)
    report = ch.save(bias, target, like=like, partial=True)
    assert (report.operators, len(report.kept)) == (Case("megengine-graph/v2-convnet").extra["operator_count"], 12)
    assert stored(target) == summaries(old | bias)


def test_like_refuses_values_that_a_low_bit_type_lacks(tmp_path):
    like = path_of("megengine-graph/v2-lowbit")
    with pytest.raises(ch.UnsupportedTensorError, match="low-bit"):
        ch.save({name: array + 64 for name, array in ch.load(like).items()}, tmp_path / "out.mge", like=like)


def test_a_state_file_keeps_earlier_checkpoints_and_points_at_the_last(tmp_path):
    for step in (2, 1):
        ch.save(weights(step), tmp_path / f"ckpt-{step}", "tf-bundle", state_file=True)
    assert stored(tmp_path) == summaries(weights(1))
    assert 'all_model_checkpoint_paths: "ckpt-2"' in (tmp_path / "checkpoint").read_text()


def test_saving_from_memory_copies_no_tensor(tmp_path):
    tensors = weights(count=16, shape=(1 << 18,))
    ch.save(weights(), tmp_path / "out.pt")
    tracemalloc.start()
    ch.save(tensors, tmp_path / "out.pt")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("s3://bucket/run#1", "s3://bucket/run#1"),
        ("s3a://bucket/alias", "s3://bucket/alias"),
        ("memory://a?b", "memory:///a?b"),
    ],
)
def test_a_source_on_a_store_is_known_by_any_spelling(s3_options, source, target):
    options = {"storage_options": s3_options if source.startswith("s3") else {}}
    index = ch.save(weights(), f"{source}/", max_shard_size=300, **options).url
    single = ch.convert(source, f"{target}/model.safetensors", select="layer0*", **options).url
    assert len(ch.load(single, **options)) < len(ch.load(index, **options)) == len(weights())


def test_a_snapshot_that_shares_its_files_with_the_source_is_replaced(tmp_path):
    ch.save(weights(), f"{tmp_path}/blobs/", max_shard_size=300)
    for snapshot in "ab":
        (tmp_path / snapshot).mkdir()
        for file in (tmp_path / "blobs").iterdir():
            (tmp_path / snapshot / file.name).symlink_to(file)
    ch.convert(tmp_path / "a", tmp_path / "b/model.safetensors")
    assert [file.name for file in (tmp_path / "b").iterdir()] == ["model.safetensors"]
    assert stored(tmp_path / "a") == summaries(weights())


def test_a_bundle_in_a_folder_leaves_a_file_of_its_usual_name(tmp_path):
    ch.save(weights(), tmp_path / "model.ckpt", "torch")
    ch.convert(tmp_path / "model.ckpt", tmp_path, "tf-bundle", select="layer0*")
    assert stored(tmp_path / "model.ckpt") == summaries(weights())


def test_shards_that_workers_wrote_elsewhere_replace_nothing():
    ch.save(weights(), "memory://unshared/", max_shard_size=300)
    with ProcessPoolExecutor(1) as pool, pytest.raises(ch.OptionError, match="cannot see"):
        ch.save(weights(), "memory://unshared/", max_shard_size=1, executor=pool)
    assert stored("memory://unshared") == summaries(weights())


def test_a_file_object_that_cannot_take_bytes():
    closed = io.BytesIO()
    closed.close()
    for file in (io.StringIO(), closed):
        with pytest.raises(ch.OptionError, match="'wb'"):
            ch.save(weights(), file, "npz")


def test_a_bundle_that_is_replaced_after_open_stays_as_it_was(tmp_path):
    ch.save(weights(), tmp_path / "run.index", max_shard_size=300)
    with ch.open(tmp_path / "run") as checkpoint:
        ch.save({name: array * 0 for name, array in weights().items()}, tmp_path / "run.index", max_shard_size=300)
        assert summaries(checkpoint.load()) == summaries(weights())
