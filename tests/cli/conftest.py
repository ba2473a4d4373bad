import contextlib
import time
from unittest import mock

import huggingface_hub
import pytest
from huggingface_hub import constants

from tests.cli.hub import NAME, serve_hub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves a folder to this process's client, which waits for nothing. Gives the downloads."""
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with contextlib.ExitStack() as stack:

        def serve(folder, *fault, name=NAME, **others):
            port, downloaded = stack.enter_context(serve_hub(name, folder, *fault, **others))
            settings = {
                "ENDPOINT": (url := f"http://127.0.0.1:{port}"),
                "HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
                "HF_HUB_CACHE": str(tmp_path / "hub"),
                "HF_HUB_OFFLINE": False,
                "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
                "HF_HUB_DISABLE_TELEMETRY": True,
            }
            stack.enter_context(mock.patch.multiple(constants, **settings))
            huggingface_hub.close_session()
            return downloaded

        yield serve
