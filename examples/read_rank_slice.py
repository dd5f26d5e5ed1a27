"""Each rank of a parallel job reads only its own rows of every tensor.

RANK=2 WORLD_SIZE=8 python examples/read_rank_slice.py s3://bucket/model.safetensors

Launchers such as torchrun set both variables.
"""

import os
import sys

import numpy as np

import checkpoint_hub as ch


def own_part(checkpoint: ch.Checkpoint, rank: int, ranks: int) -> dict[str, np.ndarray]:
    part = {}
    for name in checkpoint:
        shape = checkpoint.info(name).shape
        if len(shape) < 2:  # Every rank needs the small tensors whole.
            part[name] = checkpoint[name]
            continue
        start, stop = shape[0] * rank // ranks, shape[0] * (rank + 1) // ranks
        part[name] = checkpoint.read(name, np.s_[start:stop])
        print(f"{name}: rows {start} to {stop}, shape {part[name].shape}")
    return part


if __name__ == "__main__":
    with ch.open(sys.argv[1]) as checkpoint:
        part = own_part(checkpoint, int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1")))
        print(f"This rank holds {sum(array.nbytes for array in part.values()):,} of {checkpoint.nbytes:,} bytes.")
