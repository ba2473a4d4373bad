"""The package as users get it: installed in a fresh environment, and run outside the checkout."""

import importlib.metadata
import itertools
import json
import os
import pty
import shlex
import subprocess
import sys
import sysconfig
import tomllib
import wave
import zipfile
from urllib.parse import quote

import pytest
import soundfile

from talkport.models.cache import DEMO_BUNDLE
from tests.cli.hub import hub_environment, serve_hub
from tests.reference.recording import make_clip
from tests.release.archives import unpack
from tests.serving.http_server import serving
from tests.support import FAMILIES, ROOT, error_line
from tests.support.books import COVER, write_epub

pytestmark = pytest.mark.install

TORCH = f"torch=={importlib.metadata.version('torch').split('+')[0]}"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
NEEDED = *PROJECT["dependencies"], *EXTRAS["full"], *EXTRAS["cpu"]
OLDEST = [requirement.replace(">=", "==") for requirement in NEEDED if ">=" in requirement]
LINKED = "cli", "engines", "exporter", "runtime"
CLONER = "qwen3-tts-base"
MOST_BARE_BYTES = 120e6


class Environment:
    """Its commands run in the current folder."""

    def __init__(self, folder, *requirements):
        self.bin = folder / "bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        self.install(*requirements)

    def install(self, *arguments, **variables):
        pip = sys.executable, "-m", "pip", "--python", self.bin / "python"
        line = *pip, "install", "--quiet", "--no-compile", *arguments
        subprocess.run(line, env=os.environ | variables, check=True)

    def attempt(self, command, *arguments, stderr=subprocess.PIPE, **variables):
        line, variables = [self.bin / command, *arguments], os.environ | variables
        return subprocess.run(line, env=variables, stdout=subprocess.PIPE, stderr=stderr)

    def run(self, *line, **options):
        result = self.attempt(*line, **options)
        assert result.returncode == 0, result.stderr
        return result

    def has(self, module):
        return self.attempt("python", "-c", f"import {module}").returncode == 0

    def kernels(self, bundle, **variables):
        info = self.run("talkport", "info", bundle, "--json", **variables)
        return json.loads(info.stdout)["kernels"]

    def speak(self, bundle, **variables):
        """Checks the file, and returns what was said on stderr."""
        options = "-o", "a.wav", "--greedy", "--max-frames", "5"
        result = self.run("tts-run", "Hello.", "-m", bundle, *options, **variables)
        with wave.open("a.wav") as file:
            assert file.getnframes() == 5 * 24
            assert any(file.readframes(5 * 24))
        return result.stderr.decode()


@pytest.fixture(scope="module", autouse=True)
def without_the_checkout():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        yield


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, so that this is complete too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def light(wheel, tmp_path_factory):
    """With what was seen of it before ONNX Runtime came."""
    light = Environment(folder := tmp_path_factory.mktemp("light"), wheel)
    light.bare_bytes = sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())
    light.bare_speech = light.attempt("tts-run", "Hello.", "-m", "demo", "-o", folder / "a.wav")
    light.install("onnxruntime")
    return light


def check_files(installed, *git_command):
    """They are those that git lists, each once, and the kernels or the reason for their lack."""
    line = "git", *git_command, "src", *LINKED
    listed = subprocess.run(line, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    expected = {name.removeprefix("src/talkport/") for name in listed.splitlines()} - {*LINKED}
    built = {"engines/libtalkport_kernels.so", "engines/kernels_failure.txt"} & {*installed}
    assert (sorted(installed), len(built)) == (sorted(expected | built), 1)


def test_the_wheel_holds_the_package_alone_for_this_platform_and_any_python(wheel):
    assert wheel.name.endswith(f"-py3-none-{sysconfig.get_platform().replace('-', '_')}.whl")
    names = [name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert all(name.startswith("talkport/") for name in names)
    names = [name.removeprefix("talkport/") for name in names]
    check_files(names, "ls-files", "--cached", "--others", "--exclude-standard")


@pytest.mark.parametrize("symlinks", ["true", "false"])  # on Windows, git writes plain files
def test_a_git_url_installs_the_same_files(light, tmp_path, symlinks):
    url = f"git+file://localhost{quote(str(ROOT))}"  # older pips reject one without a host
    git = {"GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": symlinks}
    light.install("--no-deps", "--target=site", url, CXX="false", GIT_CONFIG_COUNT="1", **git)
    package = tmp_path / "site" / "talkport"
    names = [str(file.relative_to(package)) for file in package.rglob("*") if file.is_file()]
    check_files(names, "ls-tree", "-r", "--name-only", "HEAD")


def test_every_extra_for_users_includes_full():
    assert {name for name in EXTRAS if "talkport[full]" not in EXTRAS[name]} == {"full", "dev"}


def test_the_bare_install_is_small_and_asks_for_a_back_end(light):
    assert light.bare_bytes < MOST_BARE_BYTES
    assert "[cpu] extra" in error_line(light.bare_speech)
    assert not any(map(light.has, ["av", "chardet", "lxml", "markdown_it", "rich", "soundfile"]))


def test_the_light_install_speaks_on_the_kernels_and_on_a_terminal(light, bundles):
    assert not light.speak(int8 := bundles("qwen3-tts-wide", "int8"))
    assert light.kernels(int8)["instruction_set"]
    screen, terminal = pty.openpty()
    with os.fdopen(screen), os.fdopen(terminal):
        light.run("tts-run", "Hello world.", "-m", "demo", "-o", "b.wav", stderr=terminal)
    assert 0.5 < soundfile.info("b.wav").duration < 3


LIGHT_PROGRAM = """
import sys, numpy as np, talkport

with talkport.load(sys.argv[1]) as tts:
    voice = tts.clone((np.sin(np.arange(16000) / 9), 16000), "Me.")
    options = dict(voice=voice, sampling=talkport.Sampling(seed=1), max_frames=5)
    speech = tts.speak("Hello.", **options)
    speech.save("a.wav")
    speech.save("a.pcm")
    sys.stdout.buffer.writelines(chunk.pcm for chunk in tts.stream("Hello.", **options))
    try:
        speech.save("a.mp3")
    except talkport.TalkportError as error:
        print(error, file=sys.stderr)
"""


def test_the_light_install_clones_from_samples_and_streams(light, bundles, tmp_path):
    result = light.run("python", "-c", LIGHT_PROGRAM, bundles(CLONER))
    pcm = (tmp_path / "a.pcm").read_bytes()
    assert soundfile.read("a.wav", dtype="int16")[0].tobytes() == pcm
    assert len(result.stdout) == len(pcm) > 0
    assert b"[full] extra" in result.stderr


def write_inputs(folder):
    for name in "a.txt", "a.md", "a.html", "a.csv":
        (folder / name).write_text("text\nHello.")
    (folder / "a.jpg").write_bytes(COVER)
    write_epub(folder / "a.epub")
    soundfile.write(folder / "me.mp3", *make_clip(12000, 24000))


# Where the model is missing, the refusal must come before it is looked for.
@pytest.mark.parametrize(
    "arguments",
    [
        "Hello. -m ./missing -o a.mp3",
        "Hello. -m ./missing -o a.m4b",
        "Hello. -m ./missing -o a.wav --cover a.jpg",
        "-f a.txt -m ./missing -o a.wav",
        "-f a.md --encoding utf-8 -m ./missing -o a.wav",
        "-f a.html --encoding utf-8 -m ./missing -o a.wav",
        "-f a.epub -m ./missing -o a.wav",
        "--batch a.csv -m ./missing -o out",
        "Hello. -m demo -o a.wav --speed 2",
        "Hello. -m demo -o a.wav --loudness -19",
        "Hello. -m CLONER -o a.wav --ref-audio me.mp3",
    ],
)
def test_asked_for_more_the_light_install_names_the_extra(light, bundles, tmp_path, arguments):
    write_inputs(tmp_path)
    (tmp_path / "a.wav").write_bytes(b"earlier")
    words = [bundles(CLONER) if word == "CLONER" else word for word in shlex.split(arguments)]
    assert "[full] extra" in error_line(light.attempt("tts-run", *words))
    assert (tmp_path / "a.wav").read_bytes() == b"earlier"


def test_without_a_compiler_it_speaks_and_warns_once(light, bundles):
    light.install("--no-deps", "--target=site", ROOT, CXX="", PATH="/nowhere")
    int8 = bundles("qwen3-tts-wide", "int8")
    (warning,) = light.speak(int8, PYTHONPATH="site").splitlines()
    assert warning.startswith("Warning: Running on ONNX Runtime's own operators")
    assert "no C++ compiler was found" in warning
    assert "no C++ compiler was found" in light.kernels(int8, PYTHONPATH="site")["reason"]


def check_cpu_extra(environment, bundles, checkpoints, folder):
    assert not environment.has("torch")
    environment.speak(int8 := bundles("qwen3-tts-wide", "int8"))
    assert environment.kernels(int8)["instruction_set"]
    unpack(folder / "stored", "bundle-1-voice-1")
    briefly = "tts-run", "Hi.", "-o", "b.wav", "--max-frames", "2", "-m"
    environment.run(*briefly, "stored/bundle")
    for family, kernels in itertools.product(FAMILIES, ["", "off"]):
        environment.run(*briefly, bundles(family, "int8"), TALKPORT_KERNELS=kernels)
    write_inputs(folder)
    environment.run(*briefly, bundles(CLONER), "--ref-audio", "me.mp3")
    environment.run("tts-run", "-f", "a.epub", "-m", "demo", "-o", "a.m4b")
    environment.run("tts-run", "-f", "a.md", "-m", int8, "-o", "a.mp3", "--max-frames", "2")
    with serve_hub("some/voice", DEMO_BUNDLE) as (port, _):
        line = [environment.bin / "talkport", "info", "some/voice"]
        subprocess.run(line, env=hub_environment(port, folder / "hub"), check=True)
    failed = environment.attempt("talkport", "export", checkpoints("qwen3-tts-wide"), "-o", "b")
    assert "[export] extra" in error_line(failed)


def test_the_cpu_extra_works_with_the_oldest_versions(wheel, bundles, checkpoints, tmp_path):
    oldest = Environment(tmp_path / "env", f"{wheel}[cpu]", *OLDEST)
    check_cpu_extra(oldest, bundles, checkpoints, tmp_path)


def test_extras_added_one_by_one_speak_then_serve_then_export(
    wheel, bundles, checkpoints, tmp_path
):
    newest = Environment(tmp_path / "env", f"{wheel}[cpu]")
    check_cpu_extra(newest, bundles, checkpoints, tmp_path)

    newest.install(f"{wheel}[serve]")
    assert not newest.has("torch")
    with serving("demo", tmp_path / "voices", program=[newest.bin / "talkport"]) as server:
        assert server.http.post("/v1/audio/speech", json={"input": "Hello."}).status_code == 200

    newest.install(TORCH, f"{wheel}[export]")
    # A tiny checkpoint, in a folder of the default model's name, stands in for that on the hub.
    (tmp_path / "Qwen").mkdir()
    (tmp_path / "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice").symlink_to(checkpoints("qwen3-tts-wide"))
    newest.run("tts-run", "Hello.", "-o", "hello.wav", "--greedy", "--max-frames", "5")
    assert soundfile.info("hello.wav").frames == 5 * 24
    newest.run("talkport", "export", checkpoints(CLONER), "-o", "bundle")
    newest.run("talkport", "voice", "bundle", "me.mp3", "--text", "Me.", "-o", "me.voice")
    assert newest.kernels("bundle")["instruction_set"]
