"""talkport-speak, the installed package with the manual's examples, and the benchmark."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from talkport import Sampling
from tests.cpp.probe import BUILD, execute
from tests.reference.transcribe import word_error_rate
from tests.release.archives import unpack
from tests.support import ROOT, contents, error_line, full_disk

pytestmark = pytest.mark.cpp

TEXT = "Hello world."
DEMO = ROOT / "src/talkport/models/demo"
PAGE = """\
Hello world, this is a small speech model. We can speak now. Thank you very much.

Good morning. Please call me today. This is a very good model, it works **fast**.

Can we speak today? Yes, you can call me now. The voice is good today.
"""
MANUAL = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/cpp.md").read_text(), re.DOTALL)
STRICT = "-Wall", "-Wextra", "-Wpedantic", "-Werror"


def blocks(language):
    return [code for kind, code in MANUAL if kind == language]


def floats(*line, **options):
    return np.frombuffer(subprocess.check_output(line, timeout=120, **options), np.float32)


def flags_of(prefix):
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    return shlex.split(
        execute(shutil.which("pkg-config"), "--cflags", "--libs", "talkport", env=env)
    )


def speak(*arguments, **options):
    line = [BUILD / "talkport-speak", *arguments]
    return subprocess.run(line, capture_output=True, timeout=60, check=False, **options)


@pytest.fixture(scope="module")
def hello(python_models):
    speech = python_models(DEMO).speak(TEXT, seed=1)
    assert (speech.finish_reason, len(speech.audio) > speech.sample_rate / 2) == ("stop", True)
    return speech


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Moved after it was installed, as a package would be."""
    folder = tmp_path_factory.mktemp("installed")
    execute("cmake", "--install", BUILD, "--prefix", folder / "staged")
    return (folder / "staged").rename(folder / "prefix")


def test_talkport_speak_writes_the_file_that_python_does(hello, tmp_path):
    hello.save(tmp_path / "python.wav")
    result = speak(
        DEMO, "--seed=1", "-", tmp_path / "声 1.wav", "--threads", "1", input=TEXT.encode()
    )
    assert (result.returncode, result.stderr) == (0, b"")
    assert (tmp_path / "声 1.wav").read_bytes() == (tmp_path / "python.wav").read_bytes()


def test_its_options_reach_the_library(bundle, python_models, tmp_path):
    options = {"speaker": "vivian", "language": "german", "instruct": "Softly.", "max_frames": 4}
    speech = python_models(bundle).speak("--", **options, sampling=Sampling(greedy=True), raw=True)
    speech.save(tmp_path / "python.wav")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    result = speak(*flags, "--raw", "--greedy", "--threads=1", "--", bundle, "--", "/dev/stdout")
    assert result.stdout == (tmp_path / "python.wav").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Hi"], "Give a bundle, a text"),
        (["Hi", "a.wav", "--seed"], "--seed needs a value"),
        (["Hi", "a.wav", "--seed", "-1"], "--seed is '-1'"),
        (["Hi", "a.wav", "--max-frames", "3x"], "--max-frames is '3x'"),
        (["Hi", "a.wav", "--speed=1,5"], "--speed is '1,5'"),
        (["Hi", "a.wav", "--speed=5"], "from 0.25 to 4"),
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


@pytest.mark.parametrize(
    ("language", "source", "static"),
    [("C", "hello.c", False), ("CXX", "hello.cpp", False), ("C", "hello.c", True)],
)
def test_the_manuals_examples_build_against_the_package(
    hello, installed, tmp_path, language, source, static
):
    (project,) = blocks("cmake")
    project = project.replace("hello C)", f"hello {language})").replace("hello.c", source)
    (tmp_path / "CMakeLists.txt").write_text(project)
    (tmp_path / source).write_text(blocks(source.partition(".")[2])[0])
    standard, prefix = (
        "c99" if language == "C" else "c++17",
        BUILD / "static" if static else installed,
    )
    flags = f"-DCMAKE_{language}_FLAGS=-std={standard} {' '.join(STRICT)}"
    execute(
        "cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}", flags
    )
    execute("cmake", "--build", tmp_path / "build")
    np.testing.assert_array_equal(floats(tmp_path / "build/hello", DEMO, TEXT), hello.audio)
    assert ("libtalkport" in execute("ldd", tmp_path / "build/hello")) != static


def test_a_shipped_program_reads_a_page_with_no_word_errors_whole_and_live(installed, tmp_path):
    prefix, app = shutil.copytree(installed, tmp_path / "prefix", symlinks=True), tmp_path / "app"
    for name, code in zip(("hello", "live"), blocks("c"), strict=True):
        (tmp_path / f"{name}.c").write_text(code)
    recipe = blocks("sh")[1].replace("path/to/install", str(prefix))
    for name in "hello", "live":
        subprocess.run(["bash", "-ec", recipe.replace("hello", name)], cwd=tmp_path, check=True)
    shutil.rmtree(prefix)
    app = app.rename(tmp_path / "moved app")
    assert not re.findall(
        f"{ROOT}|not found", execute("ldd", app / "live", env={"PATH": "/usr/bin"})
    )
    whole = floats(app / "hello", DEMO, PAGE, env={})
    live = floats(app / "live", DEMO, input=PAGE.encode(), env={})
    for name, audio in {"whole.wav": whole, "live.wav": live}.items():
        soundfile.write(tmp_path / name, audio, 24000)
    assert word_error_rate(dict.fromkeys(tmp_path.glob("*.wav"), PAGE.replace("*", ""))) == 0


def test_the_installed_command_and_the_static_library_need_nothing_of_the_build(
    hello, installed, tmp_path
):
    (tmp_path / "hello.c").write_text(blocks("c")[0])
    path = f"-Wl,-rpath,{installed}/lib/talkport"
    execute("cc", tmp_path / "hello.c", *flags_of(BUILD / "static"), path, "-o", tmp_path / "hello")
    for program in tmp_path / "hello", installed / "bin/talkport-speak":
        assert not re.findall(f"{ROOT}|not found", execute("ldd", program))
    np.testing.assert_array_equal(floats(tmp_path / "hello", DEMO, TEXT), hello.audio)


@pytest.mark.parametrize(("compiler", "source"), [("cc", "hello.c"), ("c++", "hello.cpp")])
def test_programs_of_the_first_release_link_and_run(hello, installed, tmp_path, compiler, source):
    """The archive has that release's headers, and its manual's examples."""
    unpack(tmp_path, "c-programs-1")
    (tmp_path / "bundle").symlink_to(DEMO)
    libraries = f"-L{installed}/lib", "-ltalkport", f"-Wl,-rpath,{installed}/lib"
    execute(compiler, f"-I{tmp_path}", tmp_path / source, *libraries, "-o", tmp_path / "hello")
    np.testing.assert_array_equal(floats("./hello", cwd=tmp_path), hello.audio)


def test_the_audio_callbacks_example_plays_all_of_the_speech(python_models, installed, tmp_path):
    """Its device plays silence while the ring is empty, and the speech is longer than the ring."""
    source, path = ROOT / "examples/audio_callback.cpp", f"-Wl,-rpath,{installed}/lib"
    execute("c++", "-std=c++17", *STRICT, source, *flags_of(installed), path, "-o", tmp_path / "a")
    played = floats(tmp_path / "a", DEMO, text := PAGE.partition("\n")[0])
    spoken = python_models(DEMO).speak(text, seed=1).audio
    assert len(spoken) > 1 << 16
    np.testing.assert_array_equal(played[played != 0], spoken[spoken != 0])


def test_the_library_exports_the_headers_functions_and_nothing_else(installed):
    declared = re.findall(
        r"TALKPORT_API [\w* ]+ (\w+)\(", (installed / "include/talkport.h").read_text()
    )
    symbols = execute("nm", "--dynamic", "--defined-only", *installed.glob("lib*/libtalkport.so"))
    assert sorted(line.split()[-1] for line in symbols.splitlines()) == sorted(declared)


def test_the_benchmark_times_both_on_the_same_frames():
    line = sys.executable, "-m", "benchmarks.versus_cpp", DEMO, "--rounds=1", "--paragraphs=2"
    table = subprocess.check_output(line, cwd=ROOT, text=True)
    assert re.findall(r"^\| (\S+) \| \d+ \| \d", table, re.MULTILINE) == ["Python", "C++"]
