import json

import checkpoint_hub as ch
from tests.support.corpus import Case, path_of
from tests.support.writing import contents

STATE_DICT = Case("torch/zip-state-dict")


def test_it_overwrites_only_with_force(cli, tmp_path):
    target = tmp_path / "model.safetensors"
    assert f"Wrote {target}.index.json" in cli("convert", STATE_DICT.path, target, "--max-shard-size", "1").output
    before = contents(tmp_path)
    assert "--force" in cli("convert", STATE_DICT.path, target, status=2).output
    assert contents(tmp_path) == before
    cli("convert", STATE_DICT.path, target, "--force")
    STATE_DICT.check(ch.load(tmp_path))


def test_options_reach_the_writer(cli, tmp_path):
    options = "--to", "tf-bundle", "--object-graph", "--state-file", "--dtype", "bfloat16", "-s", "*weight", "--json"
    report = json.loads(cli("convert", STATE_DICT.path, tmp_path / "model", *options).output)
    assert report["names"] == [name for name in STATE_DICT.expected["tensors"] if name.endswith("weight")]
    with ch.open(tmp_path / "checkpoint") as checkpoint:
        assert checkpoint.labels == {key: name for name, key in report["renamed"].items()}
        assert {checkpoint.info(name).dtype for name in checkpoint} == {"bfloat16"}


def test_it_says_what_was_not_carried(cli, tmp_path):
    output = cli("convert", path_of("torch/zip-training-ckpt"), tmp_path / "out.npz").output
    assert "Metadata not carried: 'epoch'" in output
    assert "meta tensor" in cli("convert", path_of("torch/zip-meta"), tmp_path / "out.pt").output


def test_a_refusal_names_the_flag_that_helps(cli, tmp_path):
    arguments = "convert", path_of("torch/zip-quantized"), tmp_path / "out.safetensors"
    assert "--drop-scales" in cli(*arguments, status=2).output
    assert "Scales dropped" in cli(*arguments, "--drop-scales").output


def test_like_reports_operators(cli, tmp_path):
    dump = path_of("megengine-graph/v2-convnet")
    output = cli("convert", dump, tmp_path / "out.mge", "--like", dump, "-s", "fc.*", "--partial").output
    assert "2 tensors, 30 operators" in output
    assert "Values kept" in output


def test_the_settings_of_one_store_do_not_reach_a_target_on_another(cli, server, tmp_path):
    ch.convert(STATE_DICT.path, "memory://cli/model.pt")
    ch.convert(STATE_DICT.path, tmp_path / "fresh.pt")
    options = "--target", f"{server.url}/fresh.pt", "--storage-option", 'headers={"X-Key": "k"}', "--dry-run"
    cli("convert", "memory://cli/model.pt", *options)
    assert {entry.request.get("x-key") for entry in server.log} == {None}


def test_a_dry_run_shows_the_dtype_that_would_be_written(cli):
    rows = json.loads(cli("convert", STATE_DICT.path, "--dry-run", "--json", "-s", "*weight", "--dtype", "bf16").output)
    assert {row["dtype"] for row in rows} == {"bfloat16"}
    cli("convert", STATE_DICT.path, "--dry-run", "--dtype", "garbage", status=2)


def test_rules_see_dequantised_values(cli, tmp_path):
    source, rules = path_of("torch/zip-quantized"), tmp_path / "port.rules"
    rules.write_text("q8 => flipped | T")
    cli("convert", source, tmp_path / "out.npz", "-s", "q8", "--dequantize", "--rules", rules)
    assert ch.load(tmp_path / "out.npz")["flipped"].tolist() == ch.open(source).dequantize()["q8"].T.tolist()
