"""Repositories on the Hugging Face Hub, pinned to one commit."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NoReturn
from urllib.parse import quote, unquote

from checkpoint_hub.model.errors import (
    AccessDeniedError,
    AuthenticationError,
    CheckpointNotFoundError,
    OptionError,
    parsing,
)
from checkpoint_hub.model.text import printable
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import REMOTE, Blob
from checkpoint_hub.storage.cache import Cache, cached, remembered
from checkpoint_hub.storage.folder import Folder, entries_among
from checkpoint_hub.storage.http import HttpClient
from checkpoint_hub.storage.remote import RemoteBlob
from checkpoint_hub.storage.replies import not_a_file

_URL = re.compile(
    r"hf://(?:(?P<kind>datasets|spaces|kernels|buckets|models)/)?(?P<repo>[\w.-]+(?:/[\w.-]+)?)"
    r"(?:@(?P<revision>refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?(?:/(?P<path>.*))?"
)


def _is_set(*variables: str) -> bool:
    """As huggingface_hub reads a switch: the first variable that has a value decides."""
    return next(filter(None, map(os.environ.get, variables)), "").upper() in ("1", "ON", "YES", "TRUE")


def _own_token() -> str:
    """The token in the environment, or else the one that `hf auth login` keeps."""
    if token := (os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN", "")).strip():
        return token
    caches = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", caches / "huggingface"))
    path = os.path.expandvars(os.path.expanduser(os.environ.get("HF_TOKEN_PATH", home / "token")))
    with suppress(OSError, UnicodeDecodeError):
        return Path(path).read_text().strip()
    return ""


def _authorization(option: object, name: str) -> dict[str, str]:
    """`option` is `token`: True insists on the user's own, and False withholds it. HttpClient sends any other."""
    wanted = option is True or (option is None and not _is_set("HF_HUB_DISABLE_IMPLICIT_TOKEN"))
    if wanted and (token := _own_token()):
        return {"Authorization": f"Bearer {token}"}
    if option is True:
        raise AuthenticationError(f"{name} is opened with token=True, and there is no token. Set HF_TOKEN.")
    return {}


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
        kind = parts["kind"] or "models"
        self._repo = parts["repo"] if kind == "models" else f"{kind}/{parts['repo']}"
        self._name = f"hf://{self._repo}"
        if kind == "buckets":
            raise OptionError(f"{self._name} is a bucket, and only repositories are read. Download the file first.")
        if _is_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"):
            access.cache = Cache(access.cache.folder if access.cache else None, offline=True)
        self._client = HttpClient(access, _authorization(access.options.get("token"), self._name))
        endpoint = access.options.get("endpoint") or os.environ.get("HF_ENDPOINT") or "https://huggingface.co"
        self._endpoint = endpoint.rstrip("/")
        self.path = (parts["path"] or "").strip("/")
        self._commit, self._files = self._look_up(
            f"{self._endpoint}/api/{kind}/{parts['repo']}/revision/", unquote(parts["revision"] or "main")
        )
        #: The same place, at this commit for good.
        self.pinned_url = f"{self._name}@{self._commit}/{self.path}"

    def _look_up(self, api: str, revision: str) -> tuple[str, list[str]]:
        access = self._client.access
        try:
            answer = self._client.text(api + quote(revision, safe=""), printable(f"{self._name}@{revision}"))
        except (AccessDeniedError, CheckpointNotFoundError) as error:
            # The Hub gives the same answer for a repository that is absent and for one that is hidden.
            advice = "Check the repository's name; for a private one, set HF_TOKEN."
            if access.cache and access.cache.offline:
                advice = "If HF_HUB_OFFLINE is set, unset it for that."
            raise type(error)(f"{error} {advice}") from None
        with parsing(self._name, "the Hub's description of it"):
            info = json.loads(answer)
            commit, files = quote(info["sha"], safe=""), [entry["rfilename"] for entry in info["siblings"]]
        # A pickled checkpoint asks by commit, and may do so offline.
        with suppress(CheckpointNotFoundError):
            remembered(api + commit, self._name, access, lambda: answer)
        return commit, files

    def blob(self, path: str) -> Blob:
        name = printable(f"{self._name}/{path}".rstrip("/"))

        def refuse(_: str | None) -> NoReturn:
            raise not_a_file(name)

        if not path or self.entries(path):
            return RemoteBlob(refuse, self._client.access, name)
        url = f"{self._endpoint}/{self._repo}/resolve/{self._commit}/{quote(path)}"
        return cached(self._client.blob(url, name), url, self._client.access)

    def entries(self, path: str) -> list[str] | None:
        return entries_among(self._files, path) or None
