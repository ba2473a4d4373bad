"""HAProxy with the shipped configuration, and a name server that lists its replicas."""

import contextlib
import os
import signal
import subprocess

from tests.serving.triton.server import eventually, free_ports
from tests.support import ROOT

_NAME = "replicas.test"


class Balancer(contextlib.ExitStack):
    """Replicas have loopback addresses of their own and the same `ports`, as pods do."""

    def __init__(self, folder):
        super().__init__()
        self._replicas = []
        own, self._dns_port, *self.ports = free_ports(5)
        self.grpc, self._hosts, self._log = f"127.0.0.1:{own}", folder / "hosts", folder / "log"

    def __enter__(self):
        self._hosts.touch()
        line = ["dnsmasq", "--no-daemon", "--conf-file=/dev/null", "--no-resolv", "--no-hosts"]
        line += ["--bind-interfaces", "--listen-address=127.0.0.1", f"--port={self._dns_port}"]
        line += ["--local=/test/", f"--addn-hosts={self._hosts}"]
        variables = {"REPLICAS": _NAME, "NAMESERVER": f"127.0.0.1:{self._dns_port}"}
        variables |= {"HTTP_PORT": str(self.ports[0]), "GRPC_PORT": str(self.ports[1])}
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            self._dns = self._start(line)
            eventually(lambda: self._dns.poll() is not None or "dnsmasq: read" in self.log)
            assert self._dns.poll() is None, self.log
            line = ["haproxy", "-f", ROOT / "deploy" / "haproxy.cfg"]
            self._haproxy = self._start(line, LISTEN=self.grpc, **variables)
            on_failure.pop_all()
        return self

    @property
    def log(self):
        return self._log.read_text()

    def add(self, replica):
        self._list([*self._replicas, replica], until="Layer7 check passed")

    def remove(self, replica):
        if replica in self._replicas:
            self._list([r for r in self._replicas if r is not replica], until="maintenance")

    def _list(self, replicas, until):
        """Waits until HAProxy has logged the words `until`."""

        def is_logged():
            assert self._haproxy.poll() is None, self.log
            return until in self.log[earlier:]

        earlier, self._replicas = len(self.log), replicas
        self._hosts.write_text("".join(f"{replica.host} {_NAME}\n" for replica in replicas))
        self._dns.send_signal(signal.SIGHUP)
        eventually(is_logged)

    def _start(self, line, **variables):
        variables["PATH"] = f"{os.environ['PATH']}:/usr/sbin"
        with self._log.open("ab") as log:
            process = subprocess.Popen(line, env=variables, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.kill)
        return process
