"""Sentence files, as people save them."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport import InputError
from talkport.evaluation.sentences import Sentence, built_in, read_sentences

LANGUAGES = "chinese english french german italian japanese korean portuguese russian spanish"


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_each_line_is_a_sentence_named_by_its_number(end):
    text = end.join(["", " <|speaker:0|>Yes | no. ", "---", "Either|or", "```text"])
    assert read_sentences(text, Path("a.txt")) == [
        Sentence("2", "<|speaker:0|>Yes | no."),
        Sentence("4", "Either|or"),
    ]


def test_each_form_of_seed_tts_evals_lines(tmp_path):
    (tmp_path / "wavs").mkdir()
    (clip := tmp_path / "wavs/p.wav").touch()
    lines = [
        "a-1|Said.|wavs/p.wav|One.|truth/a.wav",
        "b | Said. | wavs\\p.wav | <|speaker:0|>Two.",
        f"c.wav|Three.|{clip}",
        '"d"|"Four."',
    ]
    assert read_sentences("\n".join(lines), tmp_path / "meta.lst") == [
        Sentence("a-1", "One.", clip, "Said."),
        Sentence("b", "<|speaker:0|>Two.", clip, "Said."),
        Sentence("c.wav", "Three.", clip),
        Sentence("d", "Four."),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n\n", "has 0 sentences"),
        ("a\n" * 100_001, "has 100,001 sentences"),
        ("Hi.\n" + "a " * 1500, "line 2 has 2,999 characters"),
        ("Hi.\n[laugh]", "line 2 has no words"),
        ("Title\na|One.\nb|Two.", r"line 1 has 0 \| signs, but the file is a list"),
        ("1\tOne.\n2\tTwo.", "is a table"),
        ("a|One.|Uno.", "line 1 names the clip Uno., but there is no such file"),
        ("a|One.|" + "x" * 999, "no such file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        read_sentences(text, Path("a.txt"))


def test_a_csv_files_columns_are_not_spoken():
    with pytest.raises(InputError, match="is a table"):
        read_sentences("id,text\n1,One.", Path("a.CSV"))


@given(st.text("a5 |<>[]\\/\n\r好\0", max_size=30))
def test_any_file_gives_its_own_text_or_an_error(text):
    try:
        sentences = read_sentences(text, Path("no such folder/a.txt"))
    except InputError:
        return
    assert sentences
    assert all(sentence.text in text and sentence.text.strip() for sentence in sentences)


def test_every_language_of_the_models_has_sentences():
    sets = [{sentence.text for sentence in built_in(language)} for language in LANGUAGES.split()]
    assert [len(texts) for texts in sets] == [10, 30, *[10] * 8]
    assert len(set.union(*sets)) == 120
    assert built_in("pt-BR") == built_in("Portuguese")
    with pytest.raises(InputError, match="Give --sentences, or one of: english, chinese"):
        built_in("dutch")
