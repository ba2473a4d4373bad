"""The files in deploy/: two real replicas behind HAProxy, the manifests, and perf_analyzer."""

import contextlib
import csv
import json
import os
import re
import shlex
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import yaml

import talkport
from talkport.models.cache import DEMO_BUNDLE
from tests.serving.triton.balancer import Balancer
from tests.serving.triton.client import Call, LiveCall, load
from tests.serving.triton.commands import write_repository
from tests.serving.triton.server import ENVIRONMENT, PATIENCE, Server, eventually
from tests.support import ROOT

pytestmark = pytest.mark.triton

MODEL = "talkport"
MANIFESTS = list(yaml.safe_load_all((ROOT / "deploy" / "kubernetes.yaml").read_text()))
(CONTAINER,) = MANIFESTS[0]["spec"]["template"]["spec"]["containers"]
START, REST = "Hello world, this is ", "a small model."
STAYS, LEAVES = "1", "2"  # the replicas' model versions, by which a response says whose it is
CLIENTS = 3


@contextlib.contextmanager
def replica(balancer, folder, version):
    write_repository(DEMO_BUNDLE, folder / "models", "--model-version", version, "--threads", 1)
    place = {"host": f"127.0.1.{version}", "ports": balancer.ports}
    with Server(folder / "models", folder / "log", **place) as server:
        assert load(server, MODEL) is None
        balancer.add(server)
        yield server


@pytest.fixture(scope="module")
def balancer(tmp_path_factory):
    with Balancer(tmp_path_factory.mktemp("balancer")) as running:
        yield running


@pytest.fixture(scope="module")
def stays(balancer, tmp_path_factory):
    with replica(balancer, tmp_path_factory.mktemp("replica"), STAYS) as server:
        yield server


@pytest.fixture
def leaves(balancer, stays, tmp_path):
    with replica(balancer, tmp_path, LEAVES) as server:
        yield server
    balancer.remove(server)


@pytest.fixture(scope="module")
def is_whole():
    with talkport.load(DEMO_BUNDLE, threads=1) as tts:
        audio = np.concatenate([chunk.audio for chunk in tts.stream([START, REST], seed=1)])
    return lambda answer: not answer.error and np.array_equal(answer.audio, audio)


def speakers_of(responses):
    return {response.get_response().model_version for response in responses}


def held_open(balancer):
    """Six speeches that have begun and wait for text, by replica, each with its first response."""
    held = {STAYS: [], LEAVES: []}
    for _ in range(6):
        call = LiveCall(balancer, MODEL, text=START, seed=1, text_timeout=PATIENCE)
        (version,) = speakers_of([first := call.next()])
        held[version].append((call, first))
    # gRPC puts them all on one connection, so this shows that streams are balanced.
    assert len(held[STAYS]) == len(held[LEAVES])
    return held


def finished(held):
    return [call.add(text=REST, end=True).answer(first) for call, first in held]


class Load(contextlib.AbstractContextManager):
    """Clients of whole and live text. Each answer is filed by the `phase` at its start."""

    def __init__(self, balancer):
        self.phase, self.answers = "before", {"before": [], "after": []}
        self._done, self._pool = threading.Event(), ThreadPoolExecutor(CLIENTS)
        self._clients = [self._pool.submit(self._speak, balancer, n % 2) for n in range(CLIENTS)]

    def _speak(self, balancer, whole):
        while not self._done.is_set():
            answers = self.answers[self.phase]
            if whole:
                call = Call(balancer, MODEL, text=START + REST, seed=1, layout="streamed")
            else:
                call = LiveCall(balancer, MODEL, text=START, seed=1)
                with contextlib.suppress(Exception):  # its stream has failed, as its answer shows
                    call.add(text=REST, end=True)
            answers.append(call.answer())

    def go_on(self, phase):
        self.phase = phase
        eventually(lambda: len(self.answers[phase]) >= 2 * CLIENTS)

    def __exit__(self, *exception):
        self._done.set()
        for client in self._clients:
            client.result()


def test_a_drained_replica_fails_no_stream(balancer, stays, leaves, is_whole):
    assert Call(leaves, MODEL, text="").answer().error  # a refusal must not hold up its exit
    held = held_open(balancer)
    with Load(balancer) as clients:
        clients.go_on("before")
        # As Kubernetes stops a pod: it leaves DNS, its hook runs, and then comes SIGTERM.
        balancer.remove(leaves)
        variables = os.environ | {"SETTLE_SECONDS": "0", "METRICS_ADDRESS": leaves.metrics}
        hook = subprocess.Popen(CONTAINER["lifecycle"]["preStop"]["exec"]["command"], env=variables)
        clients.go_on("after")
        assert hook.poll() is None
        answers = finished(held[LEAVES])
        assert hook.wait(PATIENCE) == 0
        assert leaves.stop() == 0
    answers += finished(held[STAYS]) + clients.answers["before"] + clients.answers["after"]
    assert [answer.error for answer in answers if not is_whole(answer)] == []
    assert all(speakers_of(answer.responses) == {STAYS} for answer in clients.answers["after"])


def test_a_killed_replica_fails_only_its_open_streams_and_each_with_an_error(
    balancer, leaves, is_whole
):
    held, earlier = held_open(balancer), len(balancer.log)
    with Load(balancer) as clients:
        clients.go_on("before")
        leaves.kill()
        clients.go_on("after")  # at once, before any health check has failed
    assert all(call.answer().error for call, _ in held[LEAVES])
    spared = finished(held[STAYS]) + clients.answers["after"]
    assert [answer.error for answer in spared if not is_whole(answer)] == []
    lost = [answer for answer in clients.answers["before"] if not is_whole(answer)]
    assert len(lost) <= CLIENTS
    assert all(answer.error and STAYS not in speakers_of(answer.responses) for answer in lost)
    eventually(lambda: "is DOWN" in balancer.log[earlier:])


def test_a_cancellation_passes_through_the_balancer(balancer, stays):
    with LiveCall(balancer, MODEL, text=START, text_timeout=300) as call:
        call.next()
        eventually(lambda: stays.total(MODEL, "rows_held") == 1)
    eventually(lambda: stays.total(MODEL, "rows_held") == 0)


@pytest.mark.parametrize("version", ["1.30", "1.36"])
def test_the_manifests_fit_the_schema_of_kubernetes(version):
    import kubernetes_validate

    for manifest in MANIFESTS:
        assert kubernetes_validate.validate(manifest, version, strict=True) == version
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(MANIFESTS[0] | {"replicas": 2}, version, strict=True)


def test_the_manifests_name_probes_and_metrics_that_a_replica_has(stays):
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        url = f"http://{stays.http}{CONTAINER[probe]['httpGet']['path']}"
        subprocess.run(["curl", "--fail", "--silent", "--noproxy", "*", url], check=True)
    (scaler,) = [each for each in MANIFESTS if each["kind"] == "HorizontalPodAutoscaler"]
    names = [metric["pods"]["metric"]["name"] for metric in scaler["spec"]["metrics"]]
    assert "talkport_queued_requests" in names
    assert all(stays.samples(MODEL, name) for name in names)


def test_the_manuals_perf_analyzer_recipe_measures_whole_speeches(stays, tmp_path):
    manual = (ROOT / "docs" / "deploying.md").read_text().replace("\\\n", " ")
    _, *options = shlex.split(re.search("^perf_analyzer .*", manual, re.MULTILINE)[0])
    options[options.index("-u") + 1] = stays.grpc
    options[options.index("--concurrency-range") + 1] = "2"  # fewer only to save time
    options[options.index("--request-count") + 1] = "6"
    options[options.index("--profile-export-file") + 1] = tmp_path / "profile.json"
    tools, before = ENVIRONMENT / "perf_analyzer", stays.total(MODEL, "speeches_total")
    finished_before = stays.total(MODEL, "speeches_total", outcome="finished")
    subprocess.run(
        [tools / "bin" / "perf_analyzer", *options, "-f", tmp_path / "report.csv"],
        env={"LD_LIBRARY_PATH": tools / "nvidia" / "cuda_runtime" / "lib"},
        cwd=ROOT,
        check=True,
        timeout=PATIENCE,
    )
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Response Throughput"]) > float(row["Inferences/Second"]) > 0
    (experiment,) = json.loads((tmp_path / "profile.json").read_bytes())["experiments"]
    assert [len(each["response_timestamps"]) > 2 for each in experiment["requests"]] == [True] * 6
    assert stays.total(MODEL, "speeches_total", outcome="finished") == finished_before + 6
    assert stays.total(MODEL, "speeches_total") == before + 6
