"""docs/releasing.md, followed in order against a hub on loopback, with the hub's own commands."""

import re
import shlex
from pathlib import Path

from huggingface_hub import ModelCard, constants

from talkport.exporter.model_name import local_folder
from tests.cli.commands import invoke, report
from tests.cli.hub import REVISION, Repository, hub_environment, listed_files
from tests.exporter.test_card import export_words
from tests.release.test_docs import shell_lines
from tests.serving.http_server import KEY, serving
from tests.support import ROOT, contents, run
from tests.support.traces import reusing_traces

SOURCE = "Qwen/Qwen3-TTS-12Hz-0.6B-CustomVoice"
# A server runs beside the others, and the rest need a recogniser, an index or another Python.
ELSEWHERE = r"talkport (eval|serve|bench) |pip install |python -m wyoming_openai "


def test_a_checkpoint_is_published_pinned_and_made_again_to_the_byte(hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source, published = Repository(local_folder("demo")), Repository()
    hub(source, name=SOURCE, others={"acme/voice": published})
    environment = hub_environment(constants.ENDPOINT.rpartition(":")[2], tmp_path / "elsewhere")
    environment |= {"HF_TOKEN": "unused", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}

    def execute(words, **options):
        result = run(*words, env=environment, **options)
        assert result.returncode == 0, result.stderr

    for line in (lines := shell_lines(ROOT / "docs" / "releasing.md")):
        if line.startswith("hf "):
            execute(shlex.split(line))
        elif not re.match(ELSEWHERE, line):
            with reusing_traces():
                assert invoke(*shlex.split(line)[1:]) or " export " in line
    assert published.commits[published.refs["v1"]] == contents(Path("bundle"))
    info = report("info", "acme/voice@v1")
    assert info["fetched"] == {"name": "acme/voice", "revision": published.refs["v1"]}
    assert (info["source"]["name"], info["source"]["revision"]) == (SOURCE, REVISION)
    (cached,) = (tmp_path / "cache").iterdir()
    assert listed_files(cached) == listed_files(Path("bundle"))

    serve, bench = (line.split() for line in lines if re.match("talkport (serve|bench) ", line))
    with serving(serve[2], tmp_path / "voices") as server:
        bench[bench.index("--url") + 1] = server.url("/v1")
        execute([*bench, "--api-key", KEY, "--duration=0.01", "--max-streams=1"])
        assert server.metric("talkport_speeches_total", outcome="finished") == 3  # two uncounted
    assert "Live streams" in Path("load.svg").read_text("utf-8")

    # Another process, in another folder, with nothing cached, after the source has moved on.
    source.commit({"generation_config.json": b'{"temperature": 0.123}'})
    Path("again").mkdir()
    execute(export_words(ModelCard.load(Path("bundle/README.md"))), cwd="again")
    assert contents(Path("again/bundle")) == contents(Path("bundle"))
