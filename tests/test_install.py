"""The package as users get it: installed in a fresh environment, and run outside the checkout."""

import importlib.metadata
import subprocess
import sys
import wave
from urllib.parse import quote

import pytest

from tests.support import ROOT, error_line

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


def install(folder, *requirements):
    """Returns a function that runs the new environment's commands."""

    def run(command, *arguments, check=True):
        line = [folder / "env" / "bin" / command, *arguments]
        return subprocess.run(line, cwd=folder, check=check, capture_output=not check)

    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    run("pip", "install", "--quiet", "--no-compile", *requirements)
    return run


def check_speaks(run, folder, model):
    run("tts-run", "Hello.", "-m", model, "-o", "a.wav", "--greedy", "--max-frames", "5")
    with wave.open(str(folder / "a.wav")) as file:
        assert file.getnframes() == 5 * 24
        assert any(file.readframes(5 * 24))


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_full_install_exports_and_speaks(origin, wheel, checkpoints, tmp_path):
    # Older pips reject a git URL without a host.
    url = wheel.as_uri() if origin == "wheel" else f"git+file://localhost{quote(str(ROOT))}"
    run = install(tmp_path, TORCH, f"talkport[cpu,export] @ {url}")
    run("talkport", "export", checkpoints("qwen3-tts-wide"), "-o", "bundle")
    check_speaks(run, tmp_path, "bundle")
    if origin == "wheel":
        run("tts-run", "Hello world.", "-m", "demo", "-o", "demo.flac")
    assert run("python", "-c", "import runtime", check=False).returncode != 0


@pytest.mark.parametrize("versions", [(), OLDEST], ids=["newest", "oldest"])
def test_the_cpu_extra_alone_speaks_from_a_bundle(versions, wheel, bundles, checkpoints, tmp_path):
    run = install(tmp_path, f"talkport[cpu] @ {wheel.as_uri()}", *versions)
    assert run("python", "-c", "import torch", check=False).returncode != 0
    check_speaks(run, tmp_path, bundles("qwen3-tts-wide", "int8"))
    # Its step multiplies no tokens at all by its text weights.
    run("tts-run", "Hi.", "-m", bundles("higgs-tiny", "int8"), "-o", "b.wav", "--max-frames", "2")
    failed = run("talkport", "export", checkpoints("qwen3-tts-wide"), "-o", "b", check=False)
    assert "[export] extra" in error_line(failed)


def test_without_a_back_end_the_error_names_the_extra(wheel, bundle, tmp_path):
    run = install(tmp_path, wheel)
    failed = run("tts-run", "Hello.", "-m", bundle, "-o", "a.wav", check=False)
    assert "[cpu] extra" in error_line(failed)
