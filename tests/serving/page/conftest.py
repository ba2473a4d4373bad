import contextlib

import pytest

from tests.serving.http_server import serving
from tests.serving.page.browser import Tab, chromium


@pytest.fixture(scope="package")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Every test also shows that the page throws nothing, and asks no other origin for anything."""
    with contextlib.ExitStack() as stack:

        def open_tab(server, **options):
            tab = Tab(stack.enter_context(browser.new_page(**options)), server)
            stack.callback(tab.check_conduct)
            return tab

        yield open_tab


@pytest.fixture(scope="package")
def demo(bundles, tmp_path_factory):
    with serving(bundles("demo"), tmp_path_factory.mktemp("voices"), key=None) as served:
        yield served


@pytest.fixture(scope="package")
def cloner(bundles, tmp_path_factory):
    with serving(bundles("qwen3-tts-base"), tmp_path_factory.mktemp("voices"), key=None) as served:
        yield served


@pytest.fixture(scope="package")
def endless(bundle, tmp_path_factory):
    with serving(bundle, tmp_path_factory.mktemp("voices"), key=None) as served:
        yield served
