"""URLs as people type them."""

import os
import re
from urllib.parse import unquote, urlsplit

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)(?:://|::(?=[A-Za-z][\w+.-]+(?:://|::)))")
_ALIASES = {"s3a": "s3", "gcs": "gs", "abfs": "az", "abfss": "az"}
_HUB_PAGE = re.compile(
    r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/(?P<repo>(?:datasets/|spaces/|kernels/)?[\w.-]+(?:/[\w.-]+)??)"
    r"(?:/(?:blob|blame|resolve|tree|raw)/(?P<revision>[^/?#]+)(?P<path>/[^?#]*)?)?/?(?:[?#].*)?"
)


def scheme_of(url: str) -> str | None:
    """The first scheme of a URL or chain; None for a local path, which may hold `::` like any other text."""
    found = _SCHEME.match(url)
    return found[1].lower() if found else None


def store_kind(scheme: str) -> str:
    """One name for a store that goes by several schemes."""
    return _ALIASES.get(scheme, scheme)


def local_path(url: str | os.PathLike[str]) -> str | None:
    """The path that `url` means, if it is on this machine."""
    text = os.fspath(url)
    scheme = scheme_of(text) if isinstance(url, str) else None
    if scheme is None:
        return os.path.expanduser(text)
    if scheme not in ("file", "local"):
        return None
    from urllib.request import url2pathname

    # `Path.as_uri` escapes a path and fsspec does not, so both spellings are about.
    literal = re.sub(r"^localhost(?=/)", "", text.partition("://")[2])
    return literal if os.path.lexists(literal) else url2pathname(literal)


def hub_url(url: str) -> str | None:
    """The hf:// form of a link copied from the Hub's web pages."""
    found = _HUB_PAGE.fullmatch(url)
    return found and f"hf://{found['repo']}@{found['revision'] or 'main'}{unquote(found['path'] or '')}"


def redacted(url: str) -> str:
    """`url` without the parts that carry credentials: user, password, query and fragment."""
    return re.sub(r"(?<=://)[^/]*@", "", re.sub(r"[?#].*", "", url, flags=re.DOTALL))


def check_host(url: str) -> bool:
    try:
        return bool(urlsplit(url).hostname)
    except ValueError:
        return False
