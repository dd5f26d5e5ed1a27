"""HTTP and HTTPS, on urllib3: blocking sockets work the same in threads, notebooks and forked workers."""

import html
import os
import re
import ssl
import threading
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from string import punctuation
from types import UnionType
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urljoin, urlsplit
from urllib.request import getproxies, proxy_bypass
from weakref import WeakSet

import urllib3
from urllib3 import exceptions

from checkpoint_hub.model.errors import AccessDeniedError, CheckpointNotFoundError, OptionError, StorageError
from checkpoint_hub.model.text import printable, some
from checkpoint_hub.storage.access import Access
from checkpoint_hub.storage.blob import HEAD, REMOTE, Blob
from checkpoint_hub.storage.cache import cached, remembered
from checkpoint_hub.storage.folder import Folder
from checkpoint_hub.storage.remote import RemoteBlob
from checkpoint_hub.storage.replies import DEFAULT_TIMEOUT, Interrupted, Reply
from checkpoint_hub.storage.urls import redacted

#: Each option, what it must be, and that in words. None always means the default.
_OPTIONS: dict[str, tuple[type | UnionType, str]] = {
    "headers": (Mapping, "a dict"),
    "token": (str | bool, "text"),
    "auth": (tuple | list, "(user, password)"),
    "proxy": (str, "a URL"),
    "ssl": (ssl.SSLContext | bool, "an ssl.SSLContext, or False"),
    "timeout": (int | float, "a number of seconds"),
    "retries": (int, "a whole number"),
    "endpoint": (str, "a URL"),
    "trust_env": (bool, "True or False"),
}
_MOST_REDIRECTS = 10
#: The fields of signed links to S3, CloudFront, Cloud Storage and Azure. A renewed link is to the same file.
_SIGNATURE = re.compile(
    r"(x-amz-.*|x-goog-.*|awsaccesskeyid|googleaccessid|signature|expires|policy|key-pair-id|sig|s[etpv]|sk[et])=",
    re.IGNORECASE,
)


def _failure(error: Exception, name: str) -> Exception:
    """urllib3's messages hold the URL with its signature, so none of their text is passed on."""
    if isinstance(error, exceptions.NameResolutionError):
        return StorageError(f"The host of {name} cannot be found. Check the URL and the network.")
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE_VERIFY_FAILED" in str(error):
        return StorageError(f"The certificate of {name} is not trusted. Set SSL_CERT_FILE to its authority's.")
    if isinstance(error, exceptions.NewConnectionError | exceptions.ProxyError):
        return Interrupted("the server or proxy cannot be reached", cost=2)
    if isinstance(error, exceptions.TimeoutError | TimeoutError):
        return Interrupted("the connection timed out", cost=2)
    if isinstance(error, exceptions.ProxySchemeUnknown):
        return OptionError(f"The proxy for {name} is not an HTTP one. Name one in https_proxy, or set no_proxy.")
    if isinstance(error, ValueError):
        return OptionError(
            f"{name}, a header for it, or a redirect from it is not valid. Check the URL and storage_options."
        )
    return Interrupted("the connection broke")


class _Reply:
    def __init__(self, response: urllib3.BaseHTTPResponse, name: str) -> None:
        self._response, self._name = response, name
        # urllib3's own readinto goes through a copy. The response beneath it reads straight into the result.
        self._body: HTTPResponse = response._original_response  # type: ignore[attr-defined]
        self.status = response.status
        self.headers: Mapping[str, str] = response.headers

    def readinto(self, buffer: memoryview) -> int:
        try:
            return self._body.readinto(buffer)
        except (HTTPException, OSError) as error:
            failure = _failure(error, self._name)
        raise failure

    def close(self) -> None:
        # A short remainder is cheaper to read than a new connection is to make.
        if self.status != 206 and 0 < (self._body.length or 0) <= HEAD // 16:
            with suppress(HTTPException, OSError):
                self._body.read()
        if self._body.length != 0:
            self._response.close()
        self._body.close()
        self._response.release_conn()

    def abort(self) -> None:
        """Wake a thread that is waiting for this reply's body."""
        with suppress(Exception):
            self._response.shutdown()


def _origin(url: SplitResult) -> tuple[str, str]:
    return url.scheme, url.netloc.rpartition("@")[2].lower()


def _basic(header: str, user: str, password: str) -> dict[str, str]:
    """urllib3 would encode these as Latin-1, in which not every password can be written."""
    return {header: f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"} if user or password else {}


def _login(url: SplitResult) -> tuple[str, str]:
    return unquote(url.username or ""), unquote(url.password or "")


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    # fsspec users pass some of these inside client_kwargs.
    merged = {**(given.get("client_kwargs") or {}), **given, "client_kwargs": None}
    options = {key: value for key, value in merged.items() if value is not None}
    if unknown := sorted(options.keys() - _OPTIONS.keys()):
        raise OptionError(f"HTTP has no storage option {some(unknown)}. It takes {some(sorted(_OPTIONS), 20)}.")
    for key, value in options.items():
        kind, words = _OPTIONS[key]
        if not isinstance(value, kind) or (key == "auth" and len(options[key]) < 2):
            raise OptionError(f"The storage option {key!r} cannot be this {type(value).__name__}. Pass {words}.")
    return options


class HttpClient:
    """The connections of one open checkpoint."""

    def __init__(self, access: Access, headers: Mapping[str, str] | None = None) -> None:
        options = _checked(access.options)
        self.access, self._options = access, options
        self._headers = urllib3.HTTPHeaderDict(headers)
        if auth := options.get("auth"):
            self._headers.update(_basic("Authorization", auth[0], auth[1]))
        if isinstance(token := options.get("token"), str):
            self._headers["Authorization"] = f"Bearer {token}"
        self._headers.update({str(name): _text(value) for name, value in options.get("headers", {}).items()})
        self._pid, self._lock = os.getpid(), threading.Lock()
        self._pools: dict[tuple[str, str], urllib3.PoolManager] = {}
        self._replies: WeakSet[_Reply] = WeakSet()
        access.on_close(self._close)

    def _manager(self, url: SplitResult) -> urllib3.PoolManager:
        if self._pid != os.getpid():  # The parent's sockets are still the parent's.
            self._pid, self._lock, self._pools, self._replies = os.getpid(), threading.Lock(), {}, WeakSet()
        with self._lock:
            if _origin(url) not in self._pools:
                self._pools[_origin(url)] = self._new_manager(url)
            return self._pools[_origin(url)]

    def _new_manager(self, url: SplitResult) -> urllib3.PoolManager:
        settings: dict[str, Any] = {"maxsize": REMOTE.streams, "timeout": self._options.get("timeout", DEFAULT_TIMEOUT)}
        if self._options.get("ssl") is False:
            settings["cert_reqs"] = "CERT_NONE"
        elif url.scheme == "https":
            # One context for all connections: loading the certificates takes longer than a handshake.
            given = self._options.get("ssl")
            settings["ssl_context"] = given if isinstance(given, ssl.SSLContext) else ssl.create_default_context()
        proxy = self._options.get("proxy")
        if not proxy and self._options.get("trust_env", True) and not proxy_bypass(_origin(url)[1]):
            proxy = getproxies().get(url.scheme) or getproxies().get("all")
        if not proxy:
            return urllib3.PoolManager(**settings)
        proxy = proxy if "://" in proxy else f"http://{proxy}"
        login = _basic("Proxy-Authorization", *_login(urlsplit(proxy)))
        return urllib3.ProxyManager(proxy, proxy_headers=login, **settings)

    def get(self, url: str, home: str, byte_range: str | None, name: str) -> tuple[_Reply, str]:
        """The reply after redirects, and where it came from. Only the origin of `home` sees the caller's headers."""
        for _ in range(_MOST_REDIRECTS):
            try:
                reply = self._request(urlsplit(url), urlsplit(home), byte_range, name)
                if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                    return reply, url
                reply.close()
                # Headers are decoded as Latin-1, and urllib3 would escape those characters as UTF-8.
                url = urljoin(url, quote(reply.headers["location"], safe=punctuation, encoding="latin-1"))
                continue
            except (exceptions.HTTPError, OSError, ValueError) as error:
                failure = _failure(error, name)
            raise failure
        raise StorageError(f"{name} redirects more than {_MOST_REDIRECTS} times. Check the URL.")

    def _request(self, url: SplitResult, home: SplitResult, byte_range: str | None, name: str) -> _Reply:
        headers = urllib3.HTTPHeaderDict({"User-Agent": "checkpoint-hub"})
        if _origin(url) == _origin(home):
            headers.update(_basic("Authorization", *_login(home)))
            headers.update(self._headers)
        headers["Accept-Encoding"] = "identity"
        if byte_range:
            headers["Range"] = byte_range
        target = url._replace(netloc=_origin(url)[1], fragment="").geturl()
        response = self._manager(url).request(
            "GET", target, headers=headers, preload_content=False, decode_content=False, retries=False, redirect=False
        )
        reply = _Reply(response, name)
        with self._lock:
            self._replies.add(reply)
        return reply

    def blob(self, url: str, name: str) -> RemoteBlob:
        target = url

        def send(byte_range: str | None) -> Reply:
            # Go straight to where the last redirect led, until that link expires.
            nonlocal target
            start = target
            reply, target = self.get(start, url, byte_range, name)
            if start != url and 400 <= reply.status < 429:
                reply.close()
                reply, target = self.get(url, url, byte_range, name)
            return reply

        return RemoteBlob(send, self.access, name)

    def text(self, url: str, name: str) -> str:
        """A listing, which the cache keeps for offline use."""

        def fetch() -> str:
            blob = self.blob(url, name)
            blob.head()
            self.access.limits.check("max_index_bytes", blob.size, name, "the size of its listing")
            return blob.read(0, blob.size).decode(errors="replace")

        return remembered(url, name, self.access, fetch)

    def _close(self) -> None:
        if self._pid == os.getpid():
            with self._lock:
                for reply in self._replies:
                    reply.abort()
        for manager in list(self._pools.values()):
            for key in manager.pools.keys():  # noqa: SIM118 (this container cannot be iterated)
                manager.pools[key].close()


class HttpFolder(Folder):
    """The folder that a URL lies in. Every file in it gets that URL's query, which may be its signature."""

    profile = REMOTE

    def __init__(self, url: str, access: Access) -> None:
        self._client, self._given = HttpClient(access), urlsplit(url)
        self._folder, _, self._spelling = self._given.path.rpartition("/")
        #: The URL's own file. Its spelling is kept, because a signature may cover it.
        self.file = unquote(self._spelling)

    def _url(self, path: str) -> str:
        spelled = self._spelling + quote(path[len(self.file) :]) if path.startswith(self.file) else quote(path)
        return self._given._replace(path=f"{self._folder}/{spelled}").geturl()

    def blob(self, path: str) -> Blob:
        url = self._url(path)
        return cached(self._client.blob(url, printable(redacted(url))), url, self._client.access)

    def home(self, path: str) -> str:
        url = urlsplit(self._url(path))
        query = "&".join(field for field in url.query.split("&") if not _SIGNATURE.match(field))
        return url._replace(netloc=_origin(url)[1], query=query, fragment="").geturl()

    def entries(self, path: str) -> list[str] | None:
        url = self._url(f"{path}/" if path else "")
        try:
            page = self._client.text(url, printable(redacted(url)))
        except CheckpointNotFoundError, AccessDeniedError:
            return None
        links = (unquote(html.unescape(link)).removeprefix("./") for link in re.findall(r'href="([^"?#:]+)"', page))
        return sorted({link for link in links if re.fullmatch(r"[^/\\]+/?", link) and link.strip("./")}) or None
