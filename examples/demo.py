"""Serves three small checkpoints on loopback, then opens each by URL, lists it, reads from it and verifies it."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import numpy as np

import checkpoint_hub as ch


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def show(url: str) -> None:
    with ch.open(url) as checkpoint:
        print(f"\n{url}: {checkpoint.format}")
        for info in map(checkpoint.info, checkpoint):
            print(f"  {info.name:28} {info.dtype:9} {list(info.shape)}")
        largest = max(checkpoint, key=lambda name: checkpoint.info(name).size)
        print(f"  {largest} starts {np.round(checkpoint.read(largest, np.s_[:1]).ravel()[:4], 3)}")
        print(f"  loaded {sum(array.nbytes for array in checkpoint.load().values()):,} bytes; {checkpoint.verify()}")


handler = partial(QuietHandler, directory=str(Path(__file__).parent / "checkpoints"))
with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
    Thread(target=server.serve_forever, daemon=True).start()
    for name in ("script.pt", "model.ckpt", "convnet.mge"):
        show(f"http://127.0.0.1:{server.server_port}/{name}")
    server.shutdown()
