"""Other shapes of checkpoint: very many tensors, one huge one, narrow types, views and slices."""

from collections.abc import Iterator

from benchmarks.harness import Case
from benchmarks.peers import ours, peer


def cases() -> Iterator[Case]:
    many = {
        "TF bundle": ("bundle", {"RestoreV2": 8}),
        "torch zip": ("model.pt", {"torch.load": 5, "ztensor, copied": 1}),
        "safetensors": ("model.safetensors", {"safetensors.numpy": 1.5, "ztensor, copied": 2}),
    }
    for title, (file, targets) in many.items():
        peers = [peer(name, "many", file, target) for name, target in targets.items()]
        yield Case(f"50,000 tensors of 2 kB, {title}", ours("many", file), peers, recycle=1 << 30)
    yield Case(
        "one tensor of 4.3 GB, torch",
        ours("single", "model.pt"),
        [peer("torch.load", "single", "model.pt")],
        recycle=5 << 30,
    )
    uneven = [peer(name, "uneven", "model.pt") for name in ("torch.load", "ztensor, copied")]
    yield Case("1.3 GB in 562 tensors of uneven sizes, torch", ours("uneven", "model.pt"), uneven)
    yield Case("bfloat16, torch", ours("large", "bfloat16.pt"), [peer("torch.load", "large", "bfloat16.pt")])
    transposed = [peer(name, "large", "transposed.pt") for name in ("torch.load, made contiguous", "torch.load")]
    yield Case("transposed views, torch", ours("large", "transposed.pt"), transposed, recycle=3 << 30)
    yield Case(
        "tensors sliced by column, TF", ours("large", "sliced"), [peer("tf.train.load_checkpoint", "large", "sliced")]
    )
