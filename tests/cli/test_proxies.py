"""The hub through a proxy. The hub and the proxy are both on loopback."""

import contextlib
import os
import select
import socket
import socketserver
import struct
import threading

import huggingface_hub
import pytest

from talkport import TalkportError
from talkport.models.cache import DEMO_BUNDLE
from talkport.models.hub import fetch_bundle
from tests.cli.hub import NAME


class Socks5(socketserver.BaseRequestHandler):
    """RFC 1928, for an IPv4 address. It connects to loopback whatever that is."""

    def handle(self):
        client = self.request
        client.recv(257)
        client.sendall(b"\5\0")
        (port,) = struct.unpack("!H", client.recv(262)[-2:])
        self.server.ports.append(port)
        with socket.create_connection(("127.0.0.1", port)) as hub, contextlib.suppress(OSError):
            client.sendall(b"\5\0\0\1" + bytes(6))
            while data := (ready := select.select([client, hub], [], [])[0][0]).recv(1 << 16):
                (hub if ready is client else client).sendall(data)


@pytest.fixture
def use_proxy(hub, monkeypatch):
    hub(DEMO_BUNDLE)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    yield monkeypatch.setenv
    huggingface_hub.close_session()  # which has read the variables


@pytest.mark.parametrize(("name", "scheme"), [("ALL_PROXY", "socks5"), ("http_proxy", "SOCKS5H")])
def test_a_socks_proxy_is_used(use_proxy, tmp_path, name, scheme):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Socks5) as proxy:
        proxy.ports, proxy.daemon_threads = [], True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        use_proxy(name, f"{scheme}://127.0.0.1:{proxy.server_address[1]}")
        try:
            assert fetch_bundle(NAME, tmp_path / "bundle")
        finally:
            proxy.shutdown()
    assert proxy.ports


@pytest.mark.parametrize("name", ["ALL_PROXY", "http_proxy"])
@pytest.mark.parametrize(
    "scheme", ["socks://", "socks4://", "socks5://", "http://", "", "http://["]
)
def test_one_that_cannot_be_used_is_named_without_its_password(use_proxy, tmp_path, name, scheme):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        use_proxy(name, f"{scheme}me:secret@127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(TalkportError, match=f"the proxy in {name}, which must be") as error:
            fetch_bundle(NAME, tmp_path / "bundle")
    assert "secret" not in str(error.value)
