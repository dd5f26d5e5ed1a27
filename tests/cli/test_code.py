import json

from tests.support.corpus import path_of

SCRIPTED = path_of("torchscript/ts-script-convnet")
FILE = "code/__torch__/zoo/___torch_mangle_8.py"
ORIGINAL = "y = self.features(x - self.mean)"


def test_generated_code(cli):
    output = cli("code", SCRIPTED).output
    assert f"# {FILE}\nclass Net(Module):" in output and ORIGINAL not in output


def test_beside_its_source(cli):
    [line] = [line for line in cli("code", SCRIPTED, "--source").output.splitlines() if ORIGINAL in line]
    assert "torch.sub(x, mean)" in line
    lines = json.loads(cli("code", SCRIPTED, "--source", "--json").output)[FILE]
    assert [line["line"] for line in lines if line["source"] == ORIGINAL] == [23]


def test_one_position(cli):
    at = f"{FILE}:{json.loads(cli('code', SCRIPTED, '--json').output)[FILE].index('torch.sub')}"
    assert json.loads(cli("code", SCRIPTED, "--at", at, "--json").output)["text"] == "x - self.mean"
    assert "~" * len("x - self.mean") in cli("code", SCRIPTED, "--at", at).output


def test_mistakes(cli):
    assert "has no code" in cli("code", path_of("torch/zip-state-dict"), status=2).output
    assert "records no source" in cli("code", SCRIPTED, "--at", f"{FILE}:0", status=2).output
    assert "FILE:OFFSET" in cli("code", SCRIPTED, "--at", FILE, status=2).output
    assert "Choose one" in cli("code", SCRIPTED, "--at", f"{FILE}:0", "--source", status=2).output
