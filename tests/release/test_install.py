"""The package as users get it: installed in a fresh environment, and run outside the checkout."""

import importlib.metadata
import itertools
import json
import os
import subprocess
import sys
import sysconfig
import wave
from urllib.parse import quote

import pytest

from tests.support import FAMILIES, ROOT, error_line

pytestmark = pytest.mark.install

TORCH = f"torch=={importlib.metadata.version('torch').split('+')[0]}"
OLDEST = "numpy==1.26.*", "onnxruntime==1.24.*", "tokenizers==0.22.*", "click==8.2.*"
OLDEST += "msgspec==0.19.*", "rich==13.*", "platformdirs==4.0.*", "soundfile==0.13.*", "soxr==0.5.*"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that this is complete too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def install(folder, *requirements, **variables):
    """Returns a function that runs the new environment's commands."""

    def run(command, *arguments, check=True):
        line = [folder / "env" / "bin" / command, *arguments]
        return subprocess.run(
            line, cwd=folder, env=os.environ | variables, check=check, capture_output=not check
        )

    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    run("pip", "install", "--quiet", "--no-compile", *requirements)
    return run


def check_speaks(run, folder, model):
    run("tts-run", "Hello.", "-m", model, "-o", "a.wav", "--greedy", "--max-frames", "5")
    with wave.open(str(folder / "a.wav")) as file:
        assert file.getnframes() == 5 * 24
        assert any(file.readframes(5 * 24))


def kernels_of(run, bundle):
    return json.loads(run("talkport", "info", bundle, "--json", check=False).stdout)["kernels"]


def test_the_wheel_is_for_this_platform_and_any_python(wheel):
    assert wheel.name.endswith(f"-py3-none-{sysconfig.get_platform().replace('-', '_')}.whl")


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_full_install_exports_and_speaks(origin, wheel, checkpoints, tmp_path):
    # Older pips reject a git URL without a host.
    url = wheel.as_uri() if origin == "wheel" else f"git+file://localhost{quote(str(ROOT))}"
    run = install(tmp_path, TORCH, f"talkport[cpu,export] @ {url}")
    run("talkport", "export", checkpoints("qwen3-tts-wide"), "-o", "bundle")
    check_speaks(run, tmp_path, "bundle")
    assert kernels_of(run, "bundle")["instruction_set"]
    if origin == "wheel":
        run("tts-run", "Hello world.", "-m", "demo", "-o", "demo.flac")
    assert run("python", "-c", "import runtime", check=False).returncode != 0


@pytest.mark.parametrize("versions", [(), OLDEST], ids=["newest", "oldest"])
def test_the_cpu_extra_alone_speaks_from_a_bundle(
    versions, wheel, bundles, checkpoints, tmp_path, monkeypatch
):
    run = install(tmp_path, f"talkport[cpu] @ {wheel.as_uri()}", *versions)
    assert run("python", "-c", "import torch", check=False).returncode != 0
    check_speaks(run, tmp_path, bundles("qwen3-tts-wide", "int8"))
    assert kernels_of(run, bundles("qwen3-tts-wide", "int8"))["instruction_set"]
    for family, kernels in itertools.product(FAMILIES, ["", "off"]):
        monkeypatch.setenv("TALKPORT_KERNELS", kernels)
        run("tts-run", "Hi.", "-m", bundles(family, "int8"), "-o", "b.wav", "--max-frames", "2")
    failed = run("talkport", "export", checkpoints("qwen3-tts-wide"), "-o", "b", check=False)
    assert "[export] extra" in error_line(failed)


def test_without_a_compiler_it_speaks_and_warns_once(bundles, tmp_path):
    run, int8 = install(tmp_path, ROOT, CXX="", PATH="/nowhere"), bundles("qwen3-tts-wide", "int8")
    speak = "tts-run", "Hello.", "-m", int8, "-o", "b.wav", "--max-frames", "2"
    assert "[cpu] extra" in error_line(run(*speak, check=False))  # it has no back end yet
    run("pip", "install", "--quiet", "--no-compile", "onnxruntime")
    check_speaks(run, tmp_path, int8)
    (warning,) = run(*speak, check=False).stderr.decode().splitlines()
    assert warning.startswith("Warning: Running on ONNX Runtime's own operators")
    assert "no C++ compiler was found" in warning
    assert "no C++ compiler was found" in kernels_of(run, int8)["reason"]
