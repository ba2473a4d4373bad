"""No request body, however odd, gets past the parser unread or crashes it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport.runtime.serving.http.chat_fields import ChatRequest
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.fields import LiveStart, SpeechRequest, parse, parse_json
from talkport.runtime.serving.http.realtime.config import RealtimeFields, updated

_TEXT = st.text(st.characters(), max_size=5)
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _TEXT,
    lambda values: st.lists(values) | st.dictionaries(st.just("id") | _TEXT, values),
    max_leaves=3,
)


@given(
    st.dictionaries(st.sampled_from(list(SpeechRequest.model_fields)) | _TEXT, _JSON, max_size=2)
)
def test_any_field_is_kept_or_refused(fields):
    fields = {"input": "Hello."} | fields
    try:
        request = parse_json(SpeechRequest, json.dumps(fields), strict=True)
    except ApiError as error:
        refusal = error.response()
    else:
        assert request.model_fields_set == {k for k, value in fields.items() if value is not None}
        return
    assert refusal.status_code == 400


ROUTES = {
    "speech": lambda given: parse(SpeechRequest, {"input": "Hi."} | given, strict=False),
    "live": lambda given: parse(LiveStart, {"type": "speech.start"} | given, strict=False),
    "realtime": lambda given: updated(RealtimeFields(), given, strict=False),
    "chat": lambda given: parse(ChatRequest, {"messages": []} | given, strict=False),
}


@pytest.mark.parametrize("route", ROUTES)
def test_what_would_change_the_speaker_or_the_words_is_never_ignored(route):
    theirs = [
        *("speaker_embedding", "ref_audio_2", "x_vector_only_mode", "references", "gender"),
        *("voice_prompt", "speaker_audio", "speakers", "messages" if route != "chat" else "text"),
        *("speaker_wav", "prompt_audio", "prompt_text", "input_references", "audio_prompt_path"),
        *("predefined_voice_id", "voiceName", "Ref-Audio", "instruct_text", "ssml", "text"),
    ]
    for name in theirs:
        for fields in {name: "x"}, {"extra_params": {name: "x"}}:
            with pytest.raises(ApiError, match=f"cannot obey '(extra_params.)?{name}'"):
                ROUTES[route](fields)
        assert ROUTES[route]({name: []}).unknown == [name]


@pytest.mark.parametrize("route", ROUTES)
def test_what_changes_neither_is_only_named(route):
    harmless = ["exaggeration", "split_text", "audio_format", "preferred", "prompt_cache_retention"]
    fields = dict.fromkeys(harmless, 1) | {"tracing": {"voice": "x"}}
    assert ROUTES[route](fields).unknown == list(fields)


@pytest.mark.parametrize("route", ROUTES)
def test_two_names_for_the_voice_must_agree(route):
    def voice(fields):
        read = ROUTES[route](fields)
        return read.speaker if route == "chat" else read.voice

    assert voice({"voice": "alloy", "speaker": "Ryan"}) == "Ryan"
    assert voice({"voice": {"id": "ryan"}, "speaker": "ryan"}) == "ryan"
    assert voice({"speaker": "nova"}) == "nova"  # which may be an alias
    with pytest.raises(ApiError, match="differ"):
        voice({"voice": "serena", "speaker": "ryan"})


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("speech", {"instructions": "A man.", "instruct": "A woman."}),
        ("speech", {"language": "german", "lang_code": "fr"}),
        ("speech", {"ref_audio": "a", "references": [{"audio_path": "b"}]}),
        ("speech", {"references": [{"audio": "a"}, {"audio": "b"}]}),
        ("live", {"input": "Hi."}),
        ("realtime", {"input": [{}]}),
        ("realtime", {"voice": "ryan", "audio": {"output": {"voice": "serena"}}}),
        ("realtime", {"audio": {"voice": "ryan"}}),
        ("chat", {"speaker": "ethan", "audio": {"voice": "aiden"}}),
        ("chat", {"audio": {"ref_audio": "a"}}),
        ("chat", {"audios": ["a.wav"]}),
        ("chat", {"frequency_penalty": 0.5}),
        ("chat", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("chat", {"sampling_params": {"temperature": 0}}),
        ("chat", {"mm_processor_kwargs": {"use_audio_in_video": True, "fps": 8}}),
        ("speech", {"random_voice": True}),
        ("speech", {"cached_voice": "ryan"}),
        ("speech", {"max_frames": 9, "max_new_tokens": 8}),
    ],
)
def test_a_request_that_could_be_obeyed_only_in_part_is_refused(route, fields):
    with pytest.raises(ApiError, match=r"differ|cannot obey|another value"):
        ROUTES[route](fields)


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        ("speech", {"params": {"cache_voice": True, "exaggeration": 0.5}}),  # SillyTavern's
        ("speech", {"text": "Hi."}),
        ("speech", {"voice": "ryan", "voice_name": "ryan"}),
        ("speech", {"speaker_id": "default", "gender": "auto"}),
        ("speech", {"language": "auto", "lang_code": "de"}),
        ("chat", {"chat_template_kwargs": {"enable_thinking": False}}),
        ("chat", {"reasoning_effort": "none", "verbosity": "medium"}),
        ("chat", {"thinking": {"type": "disabled"}}),
        ("chat", {"cache_prompt": True, "repeat_penalty": 1.0, "add_generation_prompt": True}),
    ],
)
def test_a_value_that_asks_for_nothing_new_is_only_named(route, fields):
    read = ROUTES[route](fields)
    assert set(read.unknown) == fields.keys() - {"voice", "language", "lang_code"}


@pytest.mark.parametrize("route", ["speech", "live", "realtime"])
@pytest.mark.parametrize("name", ["max_new_tokens", "max_tokens"])
def test_a_limit_in_tokens_is_obeyed_unless_it_only_guards_against_a_runaway(route, name):
    short, guard = (ROUTES[route]({name: most}) for most in (50, 1024))
    assert (short.max_frames, short.unknown) == (50, [])
    assert (guard.max_frames, guard.unknown) == (None, [name])


def test_a_chat_takes_neutral_values_and_other_spellings():
    given = {"max_tokens": 50.0, "n": 1.0, "presence_penalty": 0, "repetition_penalty": 1.0}
    given |= {"use_audio_in_video": False, "cache_salt": "a", "audio": {"format": "aac", "x": 1}}
    read = ROUTES["chat"](given)
    assert (read.max_tokens, read.audio_in_video, read.prompt_cache_key) == (50, False, "a")
    assert read.unknown == ["presence_penalty", "repetition_penalty", "audio.x"]
    read = ROUTES["chat"]({"mm_processor_kwargs": {"use_audio_in_video": False}})
    assert (read.audio_in_video, read.unknown) == (False, [])


def test_a_responses_voice_or_clip_replaces_the_sessions():
    def voice(session, response):
        fields = updated(ROUTES["realtime"](session), response, strict=True)
        return fields.voice, fields.ref_audio, fields.ref_text

    clip = {"ref_audio": "a", "ref_text": "A."}
    assert voice({"voice": "ryan"}, {"speaker": "serena"}) == ("serena", None, None)
    assert voice({"voice": "ryan"}, clip) == (None, "a", "A.")
    assert voice(clip, {"voice": "default"}) == ("default", None, None)
    assert voice(clip, {"ref_audio": "b"}) == (None, "b", None)
    assert voice(clip, {"audio": {"output": {"voice": None}}}) == (None, "a", "A.")


def test_a_transcript_is_left_out_of_a_clone_by_the_speaker_vector_alone():
    read = ROUTES["speech"]({"ref_audio": "a", "ref_text": "A.", "x_vector_only_mode": True})
    assert (read.ref_audio, read.ref_text, read.unknown) == ("a", None, [])
