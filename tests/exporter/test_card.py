"""The model card, as the hub's library and a Markdown parser read it."""

import shlex
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from msgspec.structs import replace

from talkport import TalkportWarning
from talkport.cli.main import export as export_command
from talkport.engines.bundle import open_parts
from talkport.engines.manifest import Source
from talkport.exporter import staging
from talkport.exporter.card import write_card
from talkport.exporter.options import ExportOptions
from tests.support.chatting import WHOLE


def export_words(card):
    blocks = [t.content for t in MarkdownIt().parse(card.text) if t.type == "code_block"]
    return shlex.split(blocks[-1])


def export_options(card):
    with export_command.make_context("export", export_words(card)[2:]) as context:
        return context.params


def card_for(bundle, folder, source, **options):
    manifest = replace(open_parts(bundle).main.manifest, source=source)
    write_card(folder, folder, manifest, ExportOptions(**options))
    return ModelCard.load(folder / "README.md")


def test_a_licence_that_the_hub_does_not_know_is_named_with_its_terms(bundles):
    card = ModelCard.load(bundles("fish-tiny") / "README.md")
    assert (card.data.license, card.data.license_name) == ("other", "fish-audio-research-license")
    assert "non-commercial" in card.text
    assert card.data.base_model is None


def test_its_command_has_every_option_that_shaped_the_bundle(bundles, tmp_path):
    source = Source("some/model/epoch-2", "ab12", "Apache-2.0", "my lora", "some/codec@cd34")
    bundle = bundles("qwen3-tts-wide", target="tensorrt")
    card = card_for(bundle, tmp_path, source, predictor="step")
    assert (card.data.license, card.data.base_model) == ("apache-2.0", "some/model")
    assert export_options(card) == {
        **{"model": "some/model/epoch-2@ab12", "output": Path("bundle"), "target": "tensorrt"},
        **{"precision": "fp32", "max_batch": 4, "context": 512, "predictor": "step"},
        **{"lora": Path("my lora"), "codec": Path("some/codec@cd34"), "thinker": False},
        **{"no_build": True, "device": None},
    }
    assert export_options(ModelCard.load(bundles("omni-chat", **WHOLE) / "README.md"))["thinker"]


@pytest.mark.parametrize("name", ["a; b $(c) `d`", "```<img src=x>[a](b) *c*", "声 'é'", "--help"])
def test_a_folders_name_stays_text(bundle, tmp_path, name):
    card = card_for(bundle, tmp_path, Source(name, None, "Apache-2.0"))
    assert Path(export_options(card)["model"]) == Path(name)
    title = MarkdownIt().parse(card.text)[1]
    assert [(part.type, part.content) for part in title.children] == [
        ("text", f"{name} for talkport")
    ]


def export_again(old, bundle):
    with staging.staged(old) as new:
        write_card(new, old, open_parts(bundle).main.manifest, ExportOptions())
    return (old / "README.md").read_bytes()


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_an_export_replaces_its_own_card(bundle, bundles, copy_of, line_end):
    card = (old := copy_of(bundles("fish-tiny"))) / "README.md"
    card.write_bytes(card.read_bytes().replace(b"\n", line_end))
    assert export_again(old, bundle) == (bundle / "README.md").read_bytes()


@pytest.mark.parametrize("form", [b"Mine.\n%b", b"%bMine.\n", b"Mine.%.0b", b"%.0b"])
def test_but_not_one_that_a_user_wrote_in(bundle, copy_of, form):
    card = (old := copy_of(bundle)) / "README.md"
    card.write_bytes(mine := form % card.read_bytes())
    with pytest.warns(TalkportWarning, match="has your own text, so it is kept"):
        assert export_again(old, bundle) == mine
