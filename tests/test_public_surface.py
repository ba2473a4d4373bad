"""What the manual promises to programs. A name goes only with an upgrade step in the changelog."""

import inspect
import json
import re
from unittest import mock

import click
import pytest
from prometheus_client.parser import text_string_to_metric_families

import talkport
from talkport.cli.main import talkport as main
from talkport.cli.tts_run import tts_run
from talkport.runtime.serving.http import fields
from talkport.runtime.serving.http.app import make_app
from talkport.runtime.serving.http.chat_fields import ChatRequest
from talkport.runtime.serving.triton.config import INPUTS
from tests.reference.recording import make_clip
from tests.serving.http_server import serving
from tests.support import ROOT, run
from tests.support.chatting import WHOLE

SAMPLING = (
    "seed temperature top_k top_p repetition_penalty predictor_temperature predictor_top_k "
    "predictor_top_p greedy"
)
SPEECH_FIELDS = (
    "model voice instructions response_format plain speed language layout sample_rate max_frames "
    "pronounce pauses normalize fresh_voice ref_audio ref_text task_type " + SAMPLING
)
OPTIONS = (
    "*speaker *language *instruct *voice *ref_audio *ref_text *layout *sampling *max_frames "
    "*speed *plain *pronounce *pauses *normalize *fresh_voice *raw *text_timeout *seed"
)
COMMANDS = {
    "cache": "MODELS --clear --json",
    "plan": "MODEL --target --precision --max-batch --context --predictor --codec --thinker --lora "
    "--memory --json",
    "recipes": "BUNDLE -o --output --batch --json",
    "export": "MODEL -o --output --target --precision --max-batch --context --predictor --codec "
    "--no-build --device --thinker --lora",
    "chat": "BUNDLE QUESTION --audio --image --video --audio-in-video --system -o --output "
    "--speaker --max-tokens --stop --seed --temperature --greedy --threads --device",
    "build": "BUNDLE --device --max-batch",
    "voice": "BUNDLE CLIP -o --output --text --raw --device",
    "info": "BUNDLE --json",
    "verify": "BUNDLE --checkpoint --codec --lora --text --frames --device --json",
    "bench": "BUNDLE --text --frames --runs --concurrency --threads --device --json --url --rate "
    "--max-latency --percentile --max-streams --chart --duration --sentences --model --voice "
    "--field --api-key --encoding",
    "serve": "BUNDLE --host --port --api-key --voices --max-text --max-upload --max-queue "
    "--max-requests --drain-timeout --threads --device --voice --language --instructions --alias "
    "--strict --cors --access-log --max-batch --max-wait --word-times --aligner",
    "triton": "BUNDLE -o --output --name --voice --instances --max-queue --threads "
    "--model-version --sequences",
    "tts-run": "TEXT -f --file --batch --encoding -m --model -o --output --play --sample-rate "
    "--speaker --language --instruct --voice --ref-audio --ref-text --layout --seed --temperature "
    "--top-k --top-p --repetition-penalty --predictor-temperature --predictor-top-k "
    "--predictor-top-p --greedy --max-frames --save-codes --raw --text-timeout --threads --device "
    "--version --speed --plain --subtitles --project --retake --pauses --pronounce --loudness "
    "--bitrate --title --author --cover --normalize --fresh-voice --word-times --aligner "
    "--chapters --keep --dry-run",
    "eval": "BUNDLES --sentences --encoding --seeds --max-wer --report --json --recognizer "
    "--speaker-model --similar-to --judge-device --threads --device "
    + " ".join(f"--{name.replace('_', '-')}" for name in SAMPLING.split())
    + OPTIONS.replace(" *sampling", "").replace("*", " --").replace("_", "-"),
}
COMMANDS["speak"] = COMMANDS["tts-run"]


def names(text):
    return set(text.split())


def arguments(function):
    """In their order, with * before those that are given only by name."""
    given = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    marks = {inspect.Parameter.KEYWORD_ONLY: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    return " ".join(marks.get(p.kind, "") + p.name for p in given)


def test_python_names():
    assert set(talkport.__all__) == names(
        "Aligner Word FLUSH export Segment Project Status CheckpointError "
        "load Synthesizer Sampling Speech Stream AsyncStream Chunk Voice Chat ChatChunk Reply "
        "ToolCall TalkportError InputError BundleError EngineError BusyError TalkportWarning"
    )


def test_the_manual_shows_every_public_name():
    manual = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))))
    classes = talkport.Synthesizer, talkport.Stream, talkport.Project, talkport.Speech
    members = {name for kind in classes for name in dir(kind) if not name.startswith("_")}
    assert {*talkport.__all__, *members} - shown == set()


def test_a_bad_checkpoint_raises_a_public_error(tmp_path):
    with pytest.raises(talkport.CheckpointError):
        talkport.export(tmp_path / "missing" / "model", tmp_path / "bundle")


def test_python_attributes(bundles, tmp_path):
    with talkport.load(bundles("qwen3-tts-base")) as tts:
        options = {"voice": tts.clone(make_clip(9000, 24000)), "max_frames": 1}
        stream = tts.stream("Hi.", **options)
        for thing, expected in [
            (
                tts,
                "sample_rate speakers languages speak stream stream_async stream_reply clone close "
                "chat open name manifest can_speak can_chat speaker_tag load_voice count_tokens "
                "status",
            ),
            (
                tts.speak("Hi.", **options),
                "audio sample_rate codes finish_reason save duration pcm seed segments text "
                "ends_segment words",
            ),
            (
                stream,
                "finish_reason close sample_rate add_text add_segment split flush finish cancel "
                "seed "
                "cuts progress",
            ),
            (tts.stream_async("Hi."), "finish_reason close"),
            (next(stream), "audio sample_rate codes duration pcm text ends_segment"),
            (tts.status(), "healthy rows rows_held queued batch_sizes stage_seconds"),
            (talkport.Project(tmp_path), "folder format_version seed spoken reused retake"),
            (options["voice"], "save"),
            (talkport.Sampling(), SAMPLING),
        ]:
            assert {name for name in dir(thing) if not name.startswith("_")} == names(expected)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (talkport.load, "bundle *threads *device *max_queue *max_wait *max_batch *thinker"),
        (
            talkport.Synthesizer.open,
            f"text {OPTIONS} *retry *look_ahead *by_sentence *fixed_voice *project",
        ),
        (talkport.Sampling, " ".join(f"*{name}" for name in SAMPLING.split())),
        (talkport.Synthesizer.speak, f"text {OPTIONS} *aligner"),
        (talkport.Aligner, "model *device"),
        (talkport.Aligner.words, "speech text *language *plain *cut"),
        (talkport.Synthesizer.stream, f"text {OPTIONS}"),
        (talkport.Synthesizer.stream_async, f"text {OPTIONS}"),
        (
            talkport.Synthesizer.stream_reply,
            "conversation reply *hidden_states *speaker *sampling *max_frames *text_timeout",
        ),
        (
            talkport.Synthesizer.chat,
            "messages *speaker *speech *audio_in_video *sampling *max_tokens *max_frames "
            "*read_media *tools *tool_choice *parallel_tool_calls *stop *prompt_cache_key",
        ),
        (talkport.Synthesizer.clone, "clip text *raw"),
        (talkport.Speech.save, "path *sample_rate *format"),
        (
            talkport.export,
            "model output *target *precision *max_batch *context *thinker *lora *codec",
        ),
        (talkport.Voice.save, "path"),
    ],
    ids=lambda value: getattr(value, "__qualname__", ""),
)
def test_python_arguments(function, expected):
    assert arguments(function) == expected


def test_chat_attributes(bundles):
    with talkport.load(bundles("omni-chat", **WHOLE)) as model:
        chat = model.chat("Hi.", max_tokens=4, max_frames=2)
        for thing, expected in [
            (chat, "result close"),
            (next(chat), "text audio tool_call spoken"),
            (
                chat.result(),
                "text tokens speech finish_reason prompt_tokens cached_tokens tool_calls message",
            ),
            (talkport.ToolCall(id="", name="", arguments=""), "id name arguments as_dict"),
        ]:
            assert {name for name in dir(thing) if not name.startswith("_")} == names(expected)


def test_commands_and_flags():
    def spellings(parameter):
        return [parameter.name.upper()] if isinstance(parameter, click.Argument) else parameter.opts

    commands = {**main.commands, "tts-run": tts_run}
    found = {name: {s for p in c.params for s in spellings(p)} for name, c in commands.items()}
    assert found == {name: names(flags) for name, flags in COMMANDS.items()}


def test_json_reports(bundle):
    assert json.loads(run("talkport", "info", bundle, "--json").stdout).keys() == names(
        "format_version talkport_version family fingerprint source target precision predictor_form "
        "limits audio sampling voices cloning size_bytes kernels"
    )
    report = run("talkport", "bench", bundle, "--frames=2", "--runs=1", "--json")
    assert json.loads(report.stdout).keys() == names(
        "frames runs concurrency rtf throughput first_audio_ms first_audio_p90_ms "
        "first_audio_p99_ms underruns mean_batch stage_ms_per_frame host_ms_per_frame load_seconds "
        "peak_memory_mb kernels gapless_start_ms"
    )


def test_routes():
    routes = make_app(*(mock.MagicMock() for _ in range(4))).routes
    assert {f"{m} {r.path_format}" for r in routes for m in getattr(r, "methods", ["WS"])} == {
        "POST /v1/audio/speech",
        "POST /v1/chat/completions",
        "WS /v1/audio/speech/live",
        "GET /v1/audio/voices",
        "POST /v1/audio/voices",
        "DELETE /v1/audio/voices/{name}",
        "GET /v1/models",
        "GET /v1/models/{name}",
        "GET /metrics",
        "GET /",
        "WS /v1/realtime",
        "GET /v1/audio/models",
        *(
            f"{method} {path}"
            for method in ("GET", "HEAD")
            for path in ("/health", "/ready", "/docs", "/openapi.json")
        ),
    }


def test_request_fields():
    for taken, expected in [
        (
            fields.SpeechRequest.model_fields,
            f"input stream_format stream word_times {SPEECH_FIELDS}",
        ),
        (fields.LiveStart.model_fields, f"type text_timeout {SPEECH_FIELDS}"),
        (fields.LiveText.model_fields, "type text"),
        (fields.VoiceForm.model_fields, "type name audio_sample consent ref_text"),
        (
            ChatRequest.model_fields,
            "messages model modalities audio stream stream_options max_tokens "
            "max_completion_tokens seed temperature top_k top_p greedy audio_in_video speaker "
            "user n tools tool_choice parallel_tool_calls stop response_format prompt_cache_key",
        ),
        (
            INPUTS,
            f"text speaker voice language instruct layout max_frames raw speed plain {SAMPLING} "
            "pronounce pauses normalize fresh_voice ref_audio ref_text text_timeout flush cancel",
        ),
    ]:
        assert taken.keys() == names(expected)


def test_metrics(bundle, tmp_path):
    with serving(bundle, tmp_path) as server:
        server.speak()
        families = text_string_to_metric_families(server.http.get("/metrics").text)
    ours = {f.name.removeprefix("talkport_"): f for f in families if "process_" not in f.name}
    assert ours.keys() == names(
        "first_audio_seconds underruns audio_seconds speeches open_requests rows rows_held "
        "queued_requests batch_size"
    )
    outcomes = {sample.labels["outcome"] for sample in ours["speeches"].samples}
    assert outcomes == names("finished cut cancelled refused busy failed")
