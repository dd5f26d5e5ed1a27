"""Convert to sharded safetensors, with Dask's workers reading and writing one shard each.

python examples/convert_on_dask.py model.pt out/ 5GB

For several machines, give `Client` your scheduler's address, and use URLs that every worker can reach.
"""

import sys

from distributed import Client, LocalCluster

import checkpoint_hub as ch

if __name__ == "__main__":
    source, target, shard_size = sys.argv[1:]
    on_loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, **on_loopback) as cluster, Client(cluster) as client:
        print(ch.convert(source, target, "safetensors", max_shard_size=shard_size, executor=client.get_executor()))
