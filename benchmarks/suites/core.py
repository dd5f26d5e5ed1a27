"""1.3 GB in 338 float32 tensors, from the page cache into the caller's own memory, with verification on."""

from collections.abc import Iterator

from benchmarks.harness import Case
from benchmarks.peers import ours, peer


def cases() -> Iterator[Case]:
    yield Case("TF bundle", ours("large", "bundle"), [peer("tf.train.load_checkpoint", "large", "bundle", 5)])
    torch_peers = [peer("torch.load", "large", "model.pt", 4), peer("ztensor, copied", "large", "model.pt", 2)]
    yield Case("torch zip", ours("large", "model.pt"), torch_peers)
    file = "model.safetensors"
    yield Case(
        "safetensors",
        ours("large", file),
        [peer("safetensors.numpy", "large", file, 4), peer("ztensor, copied", "large", file, 2)],
    )
    for title, other in (("PYTORCH1", "model.pytorch1"), ("MegEngine graph", "model.mge")):
        yield Case(title, ours("large", other), [ours("large", file, name="ours on safetensors", target=1 / 1.2)])
