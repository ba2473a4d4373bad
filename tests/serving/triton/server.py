"""A real Triton server on loopback, from the environment that `make test-triton` sets up."""

import contextlib
import os
import signal
import socket
import subprocess
import sysconfig
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from tests.support import ROOT

ENVIRONMENT = ROOT / ".venv-triton"
_TRITON = ENVIRONMENT / "tools" / "pytriton" / "tritonserver"
PATIENCE = 120  # seconds after which something counts as hung


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


class Server:
    """Models load when asked for, so that one start serves many tests."""

    def __init__(self, repository, log, environment=ENVIRONMENT):
        self.repository, self._log = repository, log
        with contextlib.ExitStack() as stack:
            sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "123"]
            ports = [listener.getsockname()[1] for listener in sockets]
        self.http, self.grpc, self._metrics = (f"127.0.0.1:{port}" for port in ports)
        line = [_TRITON / "bin" / "tritonserver", f"--model-repository={repository}"]
        line += [f"--backend-directory={_TRITON / 'backends'}", "--model-control-mode=explicit"]
        line += ["--exit-timeout-secs=5"]
        for service, port in zip(("http", "grpc", "metrics"), ports, strict=True):
            line += [f"--{service}-address=127.0.0.1", f"--{service}-port={port}"]
        line += [f"--allow-{name}=false" for name in ("gpu-metrics", "sagemaker", "vertex-ai")]
        # Triton's Python ignores PYTHONPATH, and takes the environment that is first on PATH.
        variables = {"PATH": f"{environment / 'bin'}:{os.environ['PATH']}"}
        variables["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
        variables["TALKPORT_CACHE"] = str(log.with_name("cache"))
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                line, env=os.environ | variables, stdout=file, stderr=file, start_new_session=True
            )

    def __enter__(self):
        try:
            eventually(self._is_up)
        except BaseException:
            self._kill()
            raise
        return self

    def __exit__(self, *exception):
        try:
            assert self._process.poll() is None, self.log
            self._process.terminate()
            self._process.wait(PATIENCE)
        finally:
            self._kill()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def metric(self, model, name, **labels):
        """Its value at each instance."""
        with urllib.request.urlopen(f"http://{self._metrics}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return {
            sample.labels["model_instance"]: sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"talkport_{name}"
            and sample.labels.items() >= {"model": model, **labels}.items()
        }

    def total(self, model, name, **labels):
        values = self.metric(model, name, **labels)
        assert values, f"there is no metric {name}"
        return sum(values.values())

    def _is_up(self):
        assert self._process.poll() is None, self.log
        return "Started Metrics Service" in self.log

    def _kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
