"""1.3 GB from the page cache onto a GPU. There are no cases on a machine without one."""

import shutil
from collections.abc import Iterator

from benchmarks.harness import OURS, Case, Contender
from benchmarks.peers import with_path

_CUDA = "import torch, torch._weights_only_unpickler, safetensors.torch; torch.ones(1).cuda()\n"
_PEERS = {
    "model.pt": ("torch zip", "torch.load", "torch.load(path, map_location='cuda')"),
    "model.safetensors": ("safetensors", "safetensors.torch", "safetensors.torch.load_file(path, 'cuda')"),
}


def cases() -> Iterator[Case]:
    def contender(name: str, setup: str, file: str, load: str) -> Contender:
        return Contender(name, f"r = {load}; torch.cuda.synchronize()", with_path(setup + _CUDA, "large", file))

    for file, (title, library, load) in _PEERS.items() if shutil.which("nvidia-smi") else ():
        ours = contender("ours", OURS, file, "ch.load(path, 'torch', device='cuda')")
        yield Case(f"{title} to a GPU", ours, [contender(library, "", file, load)])
