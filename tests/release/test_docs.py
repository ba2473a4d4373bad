"""The manual's examples do what it says, and its links lead somewhere.

An example is a block of Python or one line of shell. Each is either picked by a test's `@runs`, or
listed in NOT_RUN with the reason.
"""

import ast
import importlib
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import numpy as np
import pytest

import talkport
from tests.reference.chats import make_pixels
from tests.reference.recording import RECORDED, load_recording, make_clip
from tests.serving.http_server import hear_out, samples, serving
from tests.support import ROOT, contents, run
from tests.support.books import decoded, read_cues, write_epub
from tests.support.chatting import WHOLE
from tests.support.forcing import Script
from tests.support.media import image_file, movie_file
from tests.support.tool_calls import tokenizer_of, written
from tests.support.traces import reusing_traces

# Random weights may not stop. That gives a warning, or the exit status 3.
pytestmark = pytest.mark.filterwarnings("ignore::talkport.TalkportWarning")

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {"talkport": "main:talkport", "tts-run": "tts_run:tts_run"}
ADDRESS = "127.0.0.1:8000"  # in the examples; the tests' servers take a free port
BOOK = ["Test", "Please call me."]
AGENTS = r"(from|import) (talkport\.integrations|pipecat|livekit|litellm)"
NOT_RUN = {
    r"talkport export Qwen/|tts-run (?!.* -m )": "needs the hub",
    r"(talkport|tts-run) .*(--device|--target tensorrt)|pytest -m gpu": "needs a GPU",
    r"talkport recipes |recipes/": "needs a GPU bundle; see tests/engines/gpu/test_recipes.py",
    r"make gpu-(report|kit)": "needs a GPU; `make gpu-rehearsal` simulates one",
    r"my-chatbot \| tts-run .*--play": "needs a sound card",
    r"docker |cd docker$|mkdir -p voices$": "needs a container engine; see test_docker.py",
    r"pip install ": "needs a package index; see test_install.py",
    r"make (reference|benchmark) CHECKPOINT=": "needs a real checkpoint",
    r"make (demo|cpp|test|format|kernels)$": "builds in the checkout",
    r"\S*pytest (--confcutdir \S+ )?tests/": "runs tests of this suite",
    r"cmake |cc |mkdir -p app/|build/cpp/talkport-speak ": "needs the C++ build; see tests/cpp",
    r"tritonserver |python examples/triton_client|.* grpc://": "needs Triton; see its tests",
    r"perf_analyzer |REPLICAS=.* haproxy ": "needs Triton; see tests/serving/triton/test_deploy.py",
    r"kubectl ": "needs a cluster",
    r"talkport eval |.*(--word-times|talkport\.Aligner)": "needs [eval]; see tests/evaluation",
    AGENTS: "needs the frameworks; tests/serving/agents/test_docs.py runs these",
}
RUN = set()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def shell_lines(page):
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return [re.sub(r" +#.*", "", line) for line in text.splitlines() if line]


def commands(page):
    """Each talkport command line, without what is piped into it."""
    lines = (line.split(" | ")[-1] for line in shell_lines(page))
    return [line for line in lines if line.split()[0] in COMMANDS]


EXAMPLES = [
    code
    for page in PAGES
    if page.name != "releasing.md"  # tests/cli/test_releasing.py follows it, in order
    for code in (*shell_lines(page), *blocks(page, "python"))
]


def matching(pattern):
    return [code for code in EXAMPLES if re.match(pattern, code, re.DOTALL)]


def picked(pattern):
    """The examples that start like `pattern` and can run here, for a test that checks them."""
    found = [code for code in matching(pattern) if not re.match("|".join(NOT_RUN), code)]
    assert found, pattern
    RUN.update(found)
    return found


def runs(pattern):
    return pytest.mark.parametrize("example", picked(pattern), ids=lambda code: code[:70])


def execute(line):
    result = run(*shlex.split(line))
    assert result.returncode in ((0,) if " demo" in line else (0, 3)), result.stderr
    return result


def parse(line):
    name, *arguments = shlex.split(line)
    module, function = COMMANDS[name].split(":")
    command = getattr(importlib.import_module(f"talkport.cli.{module}"), function)
    if isinstance(command, click.Group):
        command = command.commands[arguments.pop(0)]
    return command.make_context(name, arguments)


def option(line, flag):
    words = shlex.split(line)
    return words[words.index(flag) + 1]


def write_clip(name, kind):
    sound, rate = make_clip(12000, 24000)
    Path(name).write_bytes(movie_file(sound=np.int16(sound * 30000), kind=kind, rate=rate))


def seconds_in(path):
    audio, rate = decoded(str(path))
    assert audio.any()
    return len(audio) / rate


def call(server, example):
    """Runs a client's example against `server` alone, and returns its variables."""
    assert ADDRESS in example
    exec(example.replace(ADDRESS, server.address), variables := {})
    return variables


def assert_says(words, seconds):
    """As the demo voice does, at about the pace of a person."""
    assert 0.25 * words < seconds < 1.5 * words


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def tts(bundles):
    """A model that clones, as `bundle`, beside the clip and the voice that the manual names."""
    shutil.copytree(bundles("qwen3-tts-base"), "bundle")
    write_clip("me.mp3", "mp3")
    with talkport.load("bundle") as model:
        model.clone("me.mp3").save("me.voice")
        yield model


@pytest.fixture
def omni(bundles):
    Path("omni").symlink_to(bundles("omni-chat", **WHOLE))
    Path("photo.jpg").write_bytes(image_file(make_pixels(40, 60), "JPEG"))
    write_clip("memo.m4a", "mp4")


@pytest.fixture(scope="module")
def demo_server(tmp_path_factory):
    with serving("demo", tmp_path_factory.mktemp("voices"), key=None) as server:
        yield server


def test_no_example_is_left_out():
    assert set(EXAMPLES) - RUN - set(matching("|".join(NOT_RUN))) == set()
    assert [pattern for pattern in NOT_RUN if not matching(pattern)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_example_hides_under_another_language(page):
    """tests/cpp builds the C, C++ and CMake. The Dockerfile needs NVIDIA's image."""
    languages = set(re.findall(r"```(.*)", page.read_text())[::2])
    assert languages <= {"sh", "python", "json", "c", "cpp", "cmake", "dockerfile", "text", "csv"}


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page)])
def test_every_command_parses(line):
    assert any(parse(line).params.values())


@runs("talkport export demo ")
def test_the_exported_demo_speaks(example):
    with reusing_traces(), parse(example) as context:
        context.command.invoke(context)
    with talkport.load(option(example, "-o")) as exported:
        assert_says(2, exported.speak("Hello world.", seed=1).duration)


@runs('tts-run ".* -m demo ')
def test_the_demo_says_the_text(example):
    execute(example)
    words = re.findall(r"\d|[a-zA-Z]+", shlex.split(example)[1])
    assert_says(len(words), seconds_in(option(example, "-o")))


@runs('tts-run ".* -m bundle ')
def test_the_command_speaks_in_the_cloned_voice(example, tts):
    execute(f"{example} --seed 1 --max-frames 8 --save-codes codes.npy")
    voice = tts.clone("me.mp3", option(example, "--ref-text")) if "--ref" in example else "me.voice"
    expected = tts.speak(shlex.split(example)[1], voice=voice, seed=1, max_frames=8)
    np.testing.assert_array_equal(np.load("codes.npy"), expected.codes)
    assert seconds_in(option(example, "-o")) == pytest.approx(expected.duration)


@runs("talkport voice ")
def test_the_voice_file_speaks_as_its_clip_does(example, tts):
    execute(example)
    voices = option(example, "-o"), tts.clone("me.mp3", option(example, "--text"))
    saved, cloned = (tts.speak("Hello.", voice=voice, seed=1, max_frames=8) for voice in voices)
    np.testing.assert_array_equal(saved.codes, cloned.codes)


@runs("tts-run --batch lines")
def test_a_batch_writes_a_file_for_each_row(example):
    Path("lines.csv").write_text("text\nOne.\nPlease call me today.\n")
    execute(example)
    folder = Path(option(example, "-o"))
    assert set(contents(folder)) == {".talkport-outputs", "0001.wav", "0002.wav"}
    assert_says(1, seconds_in(folder / "0001.wav"))
    assert_says(4, seconds_in(folder / "0002.wav"))


@runs("tts-run --batch script")
def test_a_scene_has_each_row_under_its_name(example):
    Path("script.csv").write_text(blocks(ROOT / "docs" / "cli.md", "csv")[0])
    execute(example)
    cues = read_cues(Path(option(example, "--subtitles")))
    assert [text.split(":")[0] for _, _, text in cues] == ["Ann", "Ann", "Bob", "Ann"]
    assert cues[-1][1] <= seconds_in(option(example, "-o")) + 0.001


@runs("tts-run -f book.epub -m bundle ")
def test_a_book_has_a_subtitle_for_each_sentence(example, tts):
    write_epub(Path("book.epub"), {BOOK[0]: BOOK[1]})
    execute(example)
    cues = read_cues(Path(option(example, "--subtitles")))
    assert [text for _, _, text in cues] == BOOK
    assert cues[-1][0] < seconds_in(option(example, "-o"))


@pytest.mark.parametrize("lines", [picked("tts-run -f book.epub .* --project ")], ids=["book"])
def test_a_project_speaks_all_then_a_retake_then_nothing(lines):
    write_epub(Path("book.epub"), {BOOK[0]: BOOK[1]})
    _, retake, other_files = (execute(line).stderr for line in lines)
    assert b"Spoke 1 of 2" in retake
    assert b"Spoke 0 of 2" in other_files
    assert [text for _, _, text in read_cues(Path("book.srt"))] == BOOK
    assert seconds_in("01 Test.mp3") == pytest.approx(seconds_in("book.m4b"), abs=0.2)


@runs("tts-run -f book.epub .*--dry-run")
def test_a_dry_run_prints_the_book(example):
    write_epub(Path("book.epub"), {BOOK[0]: BOOK[1]})
    assert f"2  {BOOK[1]}" in execute(example).stdout.decode()


@runs("talkport bench bundle ")
def test_bench_reports_on_many_streams(example, tts):
    assert b"Underruns" in execute(f"{example} --frames=4").stdout  # fewer only to save time


@runs(f"talkport bench --url http://{ADDRESS}/")
def test_bench_loads_a_server(example, demo_server):
    brief = "--duration=0.1" + " --max-streams=2" * ("--chart" in example)  # only to save time
    table = execute(f"{example.replace(ADDRESS, demo_server.address)} {brief}").stdout
    assert table.splitlines()[2].split()[1:4] == [b"1", b"0", b"0"]  # sent, refused and failed
    assert Path("load.svg").exists() == ("--chart" in example)


@runs("talkport triton ")
def test_the_triton_repository_holds_the_model(example, tts):
    execute(example)
    folder = Path(option(example, "-o"), "talkport")
    assert "decoupled: true" in (folder / "config.pbtxt").read_text()
    with talkport.load(folder / "1/bundle") as copy, talkport.load(example.split()[2]) as source:
        assert (copy.speakers, copy.sample_rate) == (source.speakers, source.sample_rate)


@runs(r'.*tts\.speak\("Hello.", voice="me.voice"')
def test_the_first_python_example_saves_and_streams(example, tts, capsys):
    exec(example, {})
    expected = tts.speak("Hello.", voice="me.voice", seed=1)
    assert seconds_in("hello.wav") == pytest.approx(expected.duration)
    assert sum(map(float, capsys.readouterr().out.split())) > 0


@runs(r"voice = tts\.clone")
def test_a_voice_that_python_saved_speaks_as_the_cloned_one(example, tts):
    exec(example, given := {"tts": tts})
    again = tts.speak("Hello.", voice="me.voice", seed=given["speech"].seed)
    np.testing.assert_array_equal(again.codes, given["speech"].codes)


@runs(r".*stream\.add_text")
def test_pushed_fragments_come_back_as_their_segments(example, capsys):
    exec(example, {})
    assert capsys.readouterr().out == "Hello world.\nThank you.\n"


@runs(r"with talkport\.Project")
def test_a_project_speaks_its_segments_only_once(example, capsys):
    with talkport.load("demo") as demo:
        for _ in range(2):
            exec(example, given := {"talkport": talkport, "tts": demo})
            assert_says(5, given["seconds"])
    assert capsys.readouterr().out == "2 0\n0 2\n"


@runs("import asyncio")
def test_two_tasks_each_get_their_speech(example, capsys):
    exec(example, {})
    for words, seconds in zip((1, 2), ast.literal_eval(capsys.readouterr().out), strict=True):
        assert_says(words, seconds)


@runs(r"for chunk in tts\.stream_reply")
def test_a_reply_from_elsewhere_is_spoken(example, bundles, capsys):
    case = load_recording(RECORDED / "omni-tiny.npz")[1]["conversation"]
    given = {"prompt_ids": case["conversation"], "reply_tokens": case["reply"]}
    with talkport.load(bundles("omni-tiny")) as model:
        exec(example, given | {"tts": model, "states": case["hidden_states"]})
    assert sum(map(float, capsys.readouterr().out.split())) > 0


@runs("talkport chat ")
def test_the_chat_command_writes_and_speaks(example, omni):
    assert execute(f"{example} --max-tokens=20").stdout.strip()  # fewer only to save time
    assert seconds_in(option(example, "-o"))


@runs(r".*tools=tools")
def test_a_python_chat_answers_with_its_tools_result(example, bundles, tmp_path):
    Path("omni").symlink_to(bundle := bundles("omni-tools", **WHOLE))
    script, tokenize = Script(tmp_path), tokenizer_of(bundle)
    script.set(tokenize(written("weather", '{"city": "Oslo"}')), tokenize("Hello"))
    with script.forcing():
        exec(example, given := {})
    result = "<tool_response>Snow in Oslo.</tool_response><|im_end|><|im_start|>assistant\n"
    assert script.prompts[1][-len(tokenize(result)) :] == tokenize(result)
    assert seconds_in("answer.wav") == pytest.approx(given["reply"].speech.duration)


@runs(r".*chat = model\.chat\(")
def test_a_python_chat_prints_and_saves_its_reply(example, omni, tmp_path, capsys):
    script = Script(tmp_path)  # these random weights would only reason, which is not spoken
    script.set(*map(tokenizer_of(Path("omni")), ["Hello there.", " Why not?"]))
    with script.forcing():
        exec(example, given := {})
    assert capsys.readouterr().out == "Hello there. Why not?\n"
    assert seconds_in("reply.wav") == pytest.approx(given["reply"].speech.duration)


@runs(r".*client\.chat\.completions")
def test_a_chat_completion_has_text_and_audio(example, omni, tmp_path, capsys):
    with serving("omni", tmp_path / "voices", key=None) as server:
        message = call(server, example)["completion"].choices[0].message
    assert capsys.readouterr().out == f"{message.content}\n"
    assert message.audio.data.startswith("UklG")  # "RIF" in base64


@runs("talkport serve ")
def test_the_server_speaks(example, tmp_path):
    _, _, model, *options = shlex.split(example)
    with serving(model, tmp_path / "voices", *options) as server:
        Path("a.wav").write_bytes(server.speak("Hello world.", "nova", max_frames=99).content)
    assert_says(2, seconds_in("a.wav"))


@runs(r".*client\.audio\.speech")
def test_openais_client_gets_speech(example, demo_server):
    call(demo_server, example)
    assert_says(2, seconds_in("hello.mp3"))


@runs(r".*client\.realtime")
def test_the_realtime_client_gets_speech(example, demo_server):
    call(demo_server, example)
    assert_says(2, len(samples(Path("hello.pcm").read_bytes())) / 24000)


def test_the_live_messages_get_speech(demo_server):
    (messages,) = [block for page in PAGES for block in blocks(page, "json")]
    with demo_server.connect() as live:
        for message in messages.splitlines():
            live.send(message)
        audio, done = hear_out(live)
    assert done["finish_reason"] == "stop"
    assert_says(2, len(samples(audio)) / 24000)


@pytest.mark.parametrize("lines", [picked("curl ")], ids=["voices"])
def test_curl_adds_and_deletes_a_voice(lines, tts, tmp_path):
    with serving("bundle", tmp_path / "voices", key=None) as server:
        for line, expected in zip(lines, (["default", "Me"], ["default"]), strict=True):
            assert ADDRESS in line
            subprocess.run(shlex.split(line.replace(ADDRESS, server.address)), check=True)
            voices = server.http.get("/v1/audio/voices").json()["data"]
            assert [voice["name"] for voice in voices] == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_code_names_only_pages_that_exist():
    search = "git", "grep", "-I", "--only-matching", "--extended-regexp", r"docs/[a-z-]+\.md"
    found = subprocess.check_output(search, cwd=ROOT, text=True).splitlines()
    assert [place for place in found if not (ROOT / place.rpartition(":")[2]).exists()] == []
