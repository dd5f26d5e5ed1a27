"""Repositories on the Hugging Face Hub, pinned to one commit."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from checkpoint_hub.model.errors import AccessDeniedError, CheckpointNotFoundError, OptionError, parsing
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import REMOTE, Blob
from checkpoint_hub.storage.cache import cached, remembered
from checkpoint_hub.storage.folder import Folder, entries_among
from checkpoint_hub.storage.http import HttpClient

_URL = re.compile(
    r"hf://(?:(?P<kind>datasets|spaces|models)/)?(?P<repo>[\w.-]+(?:/[\w.-]+)?)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/\w+|[^/]+))?(?:/(?P<path>.*))?"
)


def _saved_token() -> str | None:
    """The token that `hf auth login` keeps."""
    caches = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", caches / "huggingface"))
    with suppress(OSError):
        return Path(os.environ.get("HF_TOKEN_PATH", home / "token")).expanduser().read_text()
    return None


class HubFolder(Folder):
    profile = REMOTE
    preferred = (
        "model.safetensors.index.json", "model.safetensors",
        "diffusion_pytorch_model.safetensors.index.json", "diffusion_pytorch_model.safetensors",
        "adapter_model.safetensors", "pytorch_model.bin.index.json", "pytorch_model.bin",
        "diffusion_pytorch_model.bin", "adapter_model.bin", "model.weights.h5", "tf_model.h5",
        "flax_model.msgpack", "model.onnx", "onnx/model.onnx",
    )  # fmt: skip

    def __init__(self, url: str, access: Access) -> None:
        parts = _URL.fullmatch(url)
        if not parts:
            raise OptionError("A Hub URL looks like hf://org/model, or hf://org/model@revision/path/to/file.")
        token = None if access.options.get("token") is False else os.environ.get("HF_TOKEN") or _saved_token()
        self._client = HttpClient(access, {"Authorization": f"Bearer {token.strip()}"} if token else None)
        self._endpoint = (
            access.options.get("endpoint") or os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        ).rstrip("/")
        kind = parts["kind"] or "models"
        self._repo = parts["repo"] if kind == "models" else f"{kind}/{parts['repo']}"
        self.path = (parts["path"] or "").strip("/")
        revision = quote(unquote(parts["revision"] or "main"), safe="")
        self._commit, self._files = self._look_up(f"{self._endpoint}/api/{kind}/{parts['repo']}/revision/{revision}")
        #: The same place, at this commit for good.
        self.pinned_url = f"hf://{self._repo}@{self._commit}/{self.path}"

    def _look_up(self, api: str) -> tuple[str, list[str]]:
        name = f"hf://{self._repo}"
        try:
            answer = remembered(api, self._client.access, lambda: self._client.text(api, name))
        except (AccessDeniedError, CheckpointNotFoundError) as error:
            raise type(error)(f"{error} For a private or gated repository, set HF_TOKEN.") from None
        with parsing(name, "the Hub's description of it"):
            info = json.loads(answer)
            return quote(info["sha"], safe=""), [entry["rfilename"] for entry in info["siblings"]]

    def blob(self, path: str) -> Blob:
        url = f"{self._endpoint}/{self._repo}/resolve/{self._commit}/{quote(path)}"
        return cached(
            self._client.blob(url, printable(f"hf://{self._repo}/{path}".rstrip("/"))), url, self._client.access
        )

    def entries(self, path: str) -> list[str] | None:
        return entries_among(self._files, path) or None
