"""The manual's commands and examples work, and its links lead somewhere."""

import importlib
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
import soundfile

import talkport
from talkport.cli.exporting import _cache_key
from tests.reference.recording import make_clip
from tests.support import ROOT, run

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = {"talkport": "main:talkport", "tts-run": "tts_run:tts_run"}
# These need the hub, a GPU, a sound card or a client. Their own tests stand in for those.
NOT_RUN = re.compile(r"Qwen/|--device|--play|talkport (serve|verify|build)|^tts-run(?!.* -m )")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def commands(page):
    """Each talkport command line, without what is piped into it."""
    text = "".join(blocks(page, "sh")).replace("\\\n", " ")
    return re.findall(r"^(?:.*\| |\w+=\S+ )?((?:talkport|tts-run) .*)", text, re.MULTILINE)


@pytest.fixture
def desk(bundles, tmp_path, monkeypatch):
    """A folder with the files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(bundles("qwen3-tts-base"), "bundle")
    shutil.copytree(bundles("demo"), f"cache/{_cache_key('demo')}-cpu-int8")
    soundfile.write("me.mp3", *make_clip(12000, 24000))
    Path("book.txt").write_text("One.\n\nTwo.\n")
    Path("lines.csv").write_text("text\nOne.\n")
    with talkport.load("bundle") as tts:
        tts.clone("me.mp3").save("me.voice")
        yield tts


@pytest.mark.parametrize("line", [line for page in PAGES for line in commands(page)])
def test_every_command_parses(line):
    name, *arguments = shlex.split(line, comments=True)
    module, function = COMMANDS[name].split(":")
    command = getattr(importlib.import_module(f"talkport.cli.{module}"), function)
    if isinstance(command, click.Group):
        command = command.commands[arguments.pop(0)]
    assert any(command.make_context(name, arguments).params.values())


@pytest.mark.parametrize("name", ["README.md", "docs/demo.md", "docs/text.md", "docs/voices.md"])
def test_the_commands_write_what_they_name(desk, name):
    lines = [line for line in commands(ROOT / name) if not NOT_RUN.search(line)]
    assert lines
    for line in lines:
        words = shlex.split(line, comments=True)
        output = Path(words[words.index("-o") + 1])
        output.unlink(missing_ok=True)
        result = run(*words)
        # Random weights may not stop, and speech that was cut has the status 3.
        assert result.returncode in ((0, 3) if "bundle" in words else (0,)), result.stderr
        assert output.stat().st_size


@pytest.mark.filterwarnings("ignore::talkport.TalkportWarning")  # random weights again
@pytest.mark.parametrize("name", ["README.md", "docs/scheduling.md", "docs/voices.md"])
def test_the_python_examples_run(desk, name):
    examples = blocks(ROOT / name, "python")
    assert examples
    for example in examples:
        exec(example, {"tts": desk})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
