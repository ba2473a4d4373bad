"""talkport-speak, the installed package with the manual's examples, and the benchmark."""

import re
import subprocess
import sys

import numpy as np
import pytest

from talkport import Sampling
from tests.cpp.probe import BUILD, execute
from tests.support import ROOT, contents, error_line, full_disk

pytestmark = pytest.mark.cpp

TEXT = "Hello world."


def speak(*arguments, **options):
    line = [BUILD / "talkport-speak", *arguments]
    return subprocess.run(line, capture_output=True, timeout=60, check=False, **options)


@pytest.fixture(scope="module")
def hello(bundles, python_models):
    speech = python_models(bundles("demo")).speak(TEXT, sampling=Sampling(seed=1), raw=True)
    assert (speech.finish_reason, len(speech.audio) > speech.sample_rate / 2) == ("stop", True)
    return speech


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Moved after it was installed, as a package would be."""
    folder = tmp_path_factory.mktemp("installed")
    execute("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


def test_talkport_speak_writes_the_file_that_python_does(bundles, hello, tmp_path):
    hello.save(tmp_path / "python.wav")
    result = speak(bundles("demo"), "--seed=1", TEXT, tmp_path / "声 1.wav", "--threads", "1")
    assert (result.returncode, result.stderr) == (0, b"")
    assert (tmp_path / "声 1.wav").read_bytes() == (tmp_path / "python.wav").read_bytes()


def test_its_options_reach_the_library(bundle, python_models, tmp_path):
    options = {"speaker": "vivian", "language": "german", "instruct": "Softly.", "max_frames": 4}
    speech = python_models(bundle).speak("--", **options, sampling=Sampling(greedy=True), raw=True)
    speech.save(tmp_path / "python.wav")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = speak(*flags, "--greedy", "--threads=1", "--", bundle, "--", "/dev/stdout")
    assert result.stdout == (tmp_path / "python.wav").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Hi"], "Give a bundle, a text"),
        (["Hi", "a.wav", "--seed"], "--seed needs a value"),
        (["Hi", "a.wav", "--seed", "-1"], "--seed is '-1'"),
        (["Hi", "a.wav", "--max-frames", "3x"], "--max-frames is '3x'"),
        (["Hi", "a.wav", "--loud"], "Unknown option --loud"),
        (["Hi", "a.wav", "--voice", "a.wav"], "is not a voice file"),
        (["Hi", "missing/a.wav"], "in a folder that exists"),
        (["", "a.wav"], "The text is empty"),
        (["Hi", "a.wav", "--seed=1", "--max-frames=9"], "Cannot write a.wav"),
    ],
)
def test_a_failure_is_one_line_and_loses_nothing(bundle, tmp_path, arguments, words):
    (tmp_path / "a.wav").write_bytes(b"kept")
    result = speak(
        bundle, *arguments, cwd=tmp_path, preexec_fn=full_disk(50), restore_signals=False
    )
    assert words in error_line(result)
    assert contents(tmp_path) == {"a.wav": b"kept"}


@pytest.mark.parametrize(("language", "source"), [("C", "hello.c"), ("CXX", "hello.cpp")])
def test_the_manuals_examples_build_against_the_package(
    bundles, hello, installed, tmp_path, language, source
):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL))
    project = blocks["cmake"].replace("hello C)", f"hello {language})").replace("hello.c", source)
    (tmp_path / "CMakeLists.txt").write_text(project)
    (tmp_path / source).write_text(blocks[source.partition(".")[2]])
    (tmp_path / "bundle").symlink_to(bundles("demo"))
    standard = "c99" if language == "C" else "c++17"
    flags = f"-DCMAKE_{language}_FLAGS=-std={standard} -Wall -Wextra -Wpedantic -Werror"
    execute(
        "cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={installed}", flags
    )
    execute("cmake", "--build", tmp_path / "build")
    audio = np.frombuffer(subprocess.check_output(["build/hello"], cwd=tmp_path), np.float32)
    np.testing.assert_allclose(audio, hello.audio, atol=1e-4)  # on another number of threads


def test_the_library_exports_the_headers_functions_and_nothing_else(installed):
    declared = re.findall(
        r"TALKPORT_API [\w* ]+ (\w+)\(", (installed / "include/talkport.h").read_text()
    )
    symbols = execute("nm", "--dynamic", "--defined-only", *installed.glob("lib*/libtalkport.so"))
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)


def test_the_benchmark_times_both_on_the_same_frames(bundle):
    line = sys.executable, "-m", "benchmarks.versus_cpp", bundle, "--rounds=1", "--frames=4"
    table = subprocess.check_output(line, cwd=ROOT, text=True)
    assert re.findall(r"^\| (\S+) \| 4 \| \d", table, re.MULTILINE) == ["Python", "C++"]
