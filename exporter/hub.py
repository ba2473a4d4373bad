"""Downloads from the Hugging Face hub through its hiccups, and says why one failed.

It needs no torch. Its failures are those of whichever HTTP client the hub's library has.
"""

import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import huggingface_hub as hub
from huggingface_hub import constants, errors

from talkport.errors import TalkportError, first_line
from talkport.exporter.model_name import HubName

T = TypeVar("T")

_PAUSES = 0.5, 2  # seconds before each further attempt
_PROXY_VARIABLES = "all_proxy", "https_proxy", "http_proxy"  # in any case


class Fetched(NamedTuple):
    path: Path
    name: HubName  # with the commit that the path holds


class HubError(Exception):
    """Its message is a sentence, to which the caller adds what to do instead."""

    def __init__(self, name: HubName, failure: BaseException) -> None:
        while isinstance(failure, errors.LocalEntryNotFoundError) and failure.__cause__:
            failure = failure.__cause__  # that the cache lacks it too is beside the point
        self._name, self._failure = name, failure
        self._response: Any = getattr(failure, "response", None)
        self._status: int | None = getattr(self._response, "status_code", None)
        super().__init__(self._explain())

    @property
    def lacks_file(self) -> bool:
        return isinstance(self._failure, errors.RemoteEntryNotFoundError)

    @property
    def lacks_model(self) -> bool:
        missing = errors.RepositoryNotFoundError, errors.RevisionNotFoundError
        return isinstance(self._failure, missing)

    @property
    def may_pass(self) -> bool:
        if self._status:
            return self._status in (408, 429) or self._status >= 500
        settled = errors.OfflineModeIsEnabled, errors.HFValidationError
        return not (isinstance(self._failure, settled) or self._is_local)

    @property
    def _is_local(self) -> bool:
        return isinstance(self._failure, OSError) and self._failure.errno is not None

    def _explain(self) -> str:
        name, status = self._name, self._status
        cannot = f"Cannot fetch {name} from the Hugging Face hub"
        if self._is_local:
            return f"{cannot} ({first_line(self._failure)}). Make room in its cache (HF_HOME)"
        if isinstance(self._failure, errors.OfflineModeIsEnabled):
            return f"{cannot}, as HF_HUB_OFFLINE is set. Unset it"
        if not status:
            return f"{cannot} ({first_line(self._failure)}). {_connection_advice()}"
        if self.may_pass:
            state = "limiting this machine's requests" if status == 429 else "failing"
            return f"{cannot}, which is {state} (HTTP {status}). Try again later"
        file = self._response.url.path.rpartition("/")[2]
        if self.lacks_file:
            return f"{name} on the Hugging Face hub has no {file} at its top. Check the name"
        if isinstance(self._failure, errors.RevisionNotFoundError):
            return (
                f"{name.repository} on the Hugging Face hub has no revision {name.revision}. "
                "After any subfolder, give @ and one of its branches, tags or commits"
            )
        access = "your access (`hf auth login`, and any terms on its page)"
        if file in ("config.json", "manifest.json"):  # the first that is asked for
            return (
                f"There is no folder {name}, and the Hugging Face hub refused that name "
                f"(HTTP {status}). Check it and {access}"
            )
        return f"{cannot}, which has it but refused {file[:80]} (HTTP {status}). Check {access}"


def _connection_advice() -> str:
    """A proxy's address may hold a password, so only its variable is named."""
    proxies = [k for k, v in sorted(os.environ.items()) if v and k.lower() in _PROXY_VARIABLES]
    if not proxies:
        return "Check the connection and try again"
    return (
        f"Check the connection, and the proxy in {' and '.join(proxies)}, which must be "
        "http://, https://, socks5:// or socks5h://"
    )


def patiently(
    name: HubName, download: Callable[[], T], cached: Callable[[], T | None] = lambda: None
) -> T:
    """`download`, again if its failure may pass. What is `cached` stands in at the first one."""
    pauses = list(_PAUSES)
    while True:
        try:
            return download()
        except TalkportError:
            raise
        except Exception as failure:
            if (found := cached()) is not None:
                return found
            if not ((error := HubError(name, failure)).may_pass and pauses):
                raise error from failure
        time.sleep(pauses.pop(0))


def fetch_first_file(name: HubName, file: str) -> Fetched:
    place = name.repository, name.path(file)
    # The library waits minutes for a hub that is silent. One that answers anything is worth that.
    with contextlib.suppress(errors.HfHubHTTPError):
        url = hub.hf_hub_url(*place, revision=name.revision)
        hub.get_hf_file_metadata(url, timeout=constants.HF_HUB_ETAG_TIMEOUT)
    return _in_cache(name, file, hub.hf_hub_download(*place, revision=name.revision))


def find_cached_file(name: HubName, file: str) -> Fetched | None:
    path = hub.try_to_load_from_cache(name.repository, name.path(file), revision=name.revision)
    return _in_cache(name, file, path) if isinstance(path, str) else None


def _in_cache(name: HubName, file: str, path: str) -> Fetched:
    """The hub's cache has a repository's files in a folder that is named after the commit."""
    snapshot = Path(path).parents[name.path(file).count("/")]
    return Fetched(Path(path), replace(name, revision=snapshot.name))
