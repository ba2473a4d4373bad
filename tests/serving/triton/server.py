"""A real Triton server on loopback, from the environment that `make test-triton` sets up."""

import contextlib
import os
import signal
import socket
import subprocess
import sysconfig
import time
import urllib.request
import uuid
from pathlib import Path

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


def free_ports(count):
    with contextlib.ExitStack() as stack:
        opened = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in opened]


class Server:
    """Models load when asked for, so that one start serves many tests."""

    def __init__(self, repository, log, environment=ENVIRONMENT, host="127.0.0.1", ports=None):
        self.repository, self._log, self.host = repository, log, host
        ports = ports or free_ports(3)
        self.http, self.grpc, self.metrics = (f"{host}:{port}" for port in ports)
        self._ended, self._memory = False, f"talkport-test-{uuid.uuid4().hex}"
        line = [_TRITON / "bin" / "tritonserver", f"--model-repository={repository}"]
        line += [f"--backend-directory={_TRITON / 'backends'}", "--model-control-mode=explicit"]
        line += [
            "--exit-timeout-secs=5",
            f"--backend-config=python,shm-region-prefix-name={self._memory}",
        ]
        for service, port in zip(("http", "grpc", "metrics"), ports, strict=True):
            line += [f"--{service}-address={host}", f"--{service}-port={port}"]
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
            self.kill()
            raise
        return self

    def __exit__(self, *exception):
        try:
            if not self._ended:
                self.stop()
        finally:
            self.kill()

    def stop(self):
        """Its exit status after SIGTERM."""
        assert self._process.poll() is None, self.log
        self._ended = True
        self._process.terminate()
        return self._process.wait(PATIENCE)

    def kill(self):
        self._ended = True
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        for left in Path("/dev/shm").glob(f"{self._memory}*"):
            left.unlink()

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    def samples(self, model, name, **labels):
        with urllib.request.urlopen(f"http://{self.metrics}/metrics") as page:
            families = text_string_to_metric_families(page.read().decode())
        return [
            sample
            for family in families
            for sample in family.samples
            if sample.name == name and sample.labels.items() >= {"model": model, **labels}.items()
        ]

    def metric(self, model, name, **labels):
        """One of ours, at each instance."""
        samples = self.samples(model, f"talkport_{name}", **labels)
        return {sample.labels["model_instance"]: sample.value for sample in samples}

    def counted(self, model, outcome):
        """Triton's own count of each request's "success" or "failure"."""
        return sum(s.value for s in self.samples(model, f"nv_inference_request_{outcome}_total"))

    def total(self, model, name, **labels):
        values = self.metric(model, name, **labels)
        assert values, f"there is no metric {name}"
        return sum(values.values())

    def _is_up(self):
        assert self._process.poll() is None, self.log
        return "Started Metrics Service" in self.log
