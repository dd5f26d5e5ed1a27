"""The view, statistics and diff. The peers load with `torch.load` and compute the same figures."""

from collections.abc import Iterator

from benchmarks.data import checkpoint
from benchmarks.harness import OURS, Case, Contender
from benchmarks.peers import with_path

_TORCH = "import torch, numpy as np"
_TORCH_STATS = """
for x in torch.load(path).values():
    low, high = x.aminmax()
    found = torch.std_mean(x, correction=0), x.count_nonzero(), x.isnan().count_nonzero(), x.isinf().count_nonzero(), x.histc(64, low.item(), high.item())
"""
_NUMPY_STATS = """
for x in torch.load(path).values():
    x = x.numpy()
    low, high = x.min(), x.max()
    found = x.mean(dtype=np.float64), x.std(dtype=np.float64), np.count_nonzero(x == 0), np.count_nonzero(np.isnan(x)), np.count_nonzero(np.isinf(x)), np.histogram(x, 64, (low, high))
"""
_TORCH_DIFF = """
first, second = torch.load(path), torch.load(other)
for name, a in first.items():
    a, b = a.reshape(-1), second[name].reshape(-1)
    if not torch.equal(a, b):
        d, norm = b - a, a.norm()
        found = d.abs().max(), d.count_nonzero(), d.norm() / norm, a @ b / norm / b.norm()
"""
NUMPY_DIFF = """
first, second = torch.load(path), torch.load(other)
for name, a in first.items():
    a, b = a.numpy().reshape(-1), second[name].numpy().reshape(-1)
    if differing := np.count_nonzero(a != b):
        d, norm = b - a, np.linalg.norm(a)
        found = np.abs(d).max(), np.linalg.norm(d) / norm, a @ b / norm / np.linalg.norm(b)
"""


def cases() -> Iterator[Case]:
    views = {
        "tensors, torch": ("many", "model.pt"),
        "tensors, safetensors": ("many", "model.safetensors"),
        "names that do not fold, safetensors": ("hashed", "model.safetensors"),
    }
    for title, file in views.items():
        setup = with_path(OURS, *file)
        view = Contender(
            "ours", "note = f'{len(ckpt._repr_html_().encode()):,} bytes'", setup + "; ckpt = ch.open(path)"
        )
        opening = Contender("opening the file", "ckpt = ch.open(path)", setup, target=0.5)
        yield Case(f"view of 50,000 {title}", view, [opening], recycle=256 << 20)
    files = with_path("", "large", "model.pt")

    def peers(in_torch: str, in_numpy: str) -> list[Contender]:
        return [
            Contender("torch.load, then torch", in_torch, _TORCH + files, target=2),
            Contender("torch.load, then numpy", in_numpy, _TORCH + files, target=2),
        ]

    yield Case(
        "statistics of 1.3 GB",
        Contender("ours", "ch.open(path).health()", OURS + files),
        peers(_TORCH_STATS, _NUMPY_STATS),
    )
    files += f"; other = {str(checkpoint('large', 'tuned.pt'))!r}"
    ours = Contender("ours", "ch.diff(path, other)", OURS + files)
    yield Case("diff of 1.3 GB, every value changed", ours, peers(_TORCH_DIFF, NUMPY_DIFF), recycle=3 << 30)
