"""`talkport bench --url` against mock servers, whose answers theory gives."""

import asyncio
import io
import json
import math
import re
import wave
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

from talkport.cli.load_test.texts import MIXED
from talkport.cli.main import talkport
from talkport.runtime.audio import clock
from tests.cli.load_test.mock import (
    WORD_SECONDS,
    Server,
    VirtualLoop,
    paced,
    with_one_processor,
    with_rows,
)

URL = "http://127.0.0.1:1"  # never dialled, as the loop connects everything to the mock
FIVE_WORDS = "--text=a b c d e"


@pytest.fixture
def bench(monkeypatch, capsys):
    """Gives the exit status, standard output and standard error."""
    now = SimpleNamespace(perf_counter=lambda: asyncio.get_running_loop().time())
    monkeypatch.setattr(clock, "time", now)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(server, *options, url=URL):
        monkeypatch.setattr(asyncio.events, "new_event_loop", lambda: VirtualLoop(server))
        with pytest.raises(SystemExit) as ending:
            talkport.main(["bench", *([f"--url={url}"] if url else []), *map(str, options)])
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def report(bench):
    def run(*arguments, **options):
        status, out, errors = bench(*arguments, "--json", **options)
        assert not status, errors
        return json.loads(out)

    return run


def all_at(ms):
    return pytest.approx({"p50": ms, "p90": ms, "p99": ms})


def test_a_server_at_half_speed_runs_dry_after_every_word(report):
    server = paced(0.25, 2 * WORD_SECONDS)
    # A request lasts 0.25 + 4 * 0.8 s, and its last word 0.4 s more. The first is not counted.
    (level,) = report(server, FIVE_WORDS, "--duration=10")["levels"]
    assert (level["requests"], level["underruns"], level["failed"]) == (2, 2 * 4, 0)
    assert level["first_audio_ms"] == all_at(250)
    assert level["gapless_start_ms"] == all_at(250 + 4 * 400)
    assert level["throughput"] == pytest.approx(3 * 2 / (3 * 3.45 + 0.4))


def test_percentiles_are_of_all_requests_but_the_warm_up_and_each_listeners_first(report):
    async def answer(request, response):
        number = len(server.requests) - 101
        await asyncio.sleep(number / 1000 if number > 0 else 20)
        response.start()
        response.send_word()

    server = Server(answer)
    (level,) = report(server, "--concurrency=100", "--duration=0.1")["levels"]
    assert level["requests"] == 100
    assert level["first_audio_ms"] == pytest.approx({"p50": 50, "p90": 90, "p99": 99})


def test_arrivals_are_poisson_and_refused_as_erlang_says(report):
    rows, rate, latency, seconds = 3, 4, 0.2, 200
    server = with_rows(rows, latency, queue=False)
    (level,) = report(server, f"--rate={rate}", f"--duration={seconds}", "--text=a b")["levels"]
    gaps = np.diff([request.time for request in server.requests[1:]])
    assert stats.kstest(gaps, stats.expon(scale=1 / rate).cdf).pvalue > 0.01
    assert level["requests"] == len(gaps) + 1 == pytest.approx(rate * seconds, abs=3 * 800**0.5)
    offered = rate * (latency + 2 * WORD_SECONDS)
    states = [offered**busy / math.factorial(busy) for busy in range(rows + 1)]
    refused = level["refused"] / level["requests"]
    assert refused == pytest.approx(states[-1] / sum(states), abs=0.05)
    assert level["errors"] == {"The server answered 429: Full.": level["refused"]}
    assert (level["first_audio_ms"], level["failed"], level["underruns"]) == (all_at(200), 0, 0)


def test_arrivals_do_not_wait_for_a_slow_server(report):
    quick, slow = paced(0.01, 0), paced(25, 0)
    times = []
    for server in quick, slow:
        report(server, "--rate=5", "--duration=4", "--text=a")
        times.append(np.diff([request.time for request in server.requests[1:]]))
    assert len(times[0]) > 10
    np.testing.assert_allclose(*times, atol=1e-5)


@pytest.mark.parametrize(("rows", "queue"), [(1, True), (5, True), (4, False), (7, False)])
def test_a_sweep_finds_the_rows(report, rows, queue):
    found = report(with_rows(rows, 0.2, queue=queue), "--max-latency=0.25", "--duration=15")
    assert found["most_streams"] == rows
    assert rows + 1 in [level["streams"] for level in found["levels"]]
    for level in found["levels"]:
        assert level["kept"] == (level["streams"] <= rows)
        assert bool(level["refused"]) == (level["streams"] > rows and not queue)
        if level["kept"]:
            assert level["gapless_start_ms"] == all_at(200)


def test_a_sweep_finds_the_speed_of_a_server_that_takes_everyone(report):
    """With four streams, first audio is still in time, and only the gaps tell."""
    found = report(with_one_processor(3.2), "--max-latency=0.6", "--duration=20")
    assert found["most_streams"] == 3
    *_, three, four = found["levels"]
    assert (three["underruns"], four["streams"]) == (0, 4)
    assert four["underruns"]
    assert four["first_audio_ms"]["p99"] <= 4 * 400 / 3.2 + 0.01


def test_a_short_run_does_not_pass_a_server_that_is_slowly_falling_behind(report):
    """In the long run, a listener needs all of its speech in that time plus the latency."""
    speed, speech = 21.5, WORD_SECONDS * np.mean([len(text.split()) for text in MIXED])
    found = report(with_one_processor(speed), "--max-latency=0.5", "--duration=15")
    assert 0.95 * speed < found["most_streams"] <= speed * (speech + 0.5) / speech


@pytest.mark.parametrize(("percentile", "most"), [(50, "2 or more"), (90, "0")])
def test_failures_count_as_late(bench, percentile, most):
    async def answer(request, response):
        response.start()
        response.send_word()
        if request.words > 20:  # two texts of the ten
            raise ConnectionError

    sweep = "--max-latency=1", "--max-streams=2", "--duration=20", f"--percentile={percentile}"
    _, out, _ = bench(Server(answer), *sweep)
    *_, failures, verdict = out.splitlines()
    assert re.match(r"\d+ x The answer broke off: ", failures)
    assert verdict.startswith(f"Live streams: {most}, with a gapless start within 1000 ms")


def test_the_table_and_the_curve_show_each_level(bench, tmp_path):
    sweep = "--max-latency=0.3", "--duration=9", FIVE_WORDS, f"--chart={tmp_path / 'a.svg'}"
    _, out, progress = bench(with_rows(2, 0.1, queue=True), *sweep)
    rows = [line.split() for line in out.splitlines()[2:-1]]
    assert [(row[0], row[-1]) for row in rows] == list(
        zip("1234", ["kept", "kept", "missed", "missed"], strict=True)
    )
    assert " ".join(rows[0][1:-2]) == "4 0 0 0 100 / 100 / 100 100 / 100 / 100"
    assert "Streams 3: missed the goal." in progress

    *_, goal, _, gapless = ElementTree.parse(tmp_path / "a.svg").findall("{*}polyline")
    (_, limit), _ = (map(float, point.split(",")) for point in goal.get("points").split())
    x, y = np.array([point.split(",") for point in gapless.get("points").split()], float).T
    np.testing.assert_allclose(np.diff(x), x[1] - x[0], atol=0.2)
    decades = np.log10([int(row[12]) / 300 for row in rows])
    np.testing.assert_allclose((limit - y) / (limit - y[0]), decades / decades[0], atol=0.01)
    assert y[0] > limit  # which is below it


def test_a_chart_is_drawn_even_if_nothing_was_heard(report, tmp_path):
    async def answer(request, response):
        if len(server.requests) > 1:
            response.fail(503, "Draining.")
            return
        response.start()
        response.send_word()

    server = Server(answer)
    found = report(server, "--max-latency=1", "--duration=3.5", "--chart", tmp_path / "a.svg")
    assert [(x["refused"], x["first_audio_ms"]) for x in found["levels"]] == [(4, {})]
    assert "Live streams: 0," in "".join(ElementTree.parse(tmp_path / "a.svg").getroot().itertext())


@pytest.mark.parametrize("piece", [1, 3, 7, 44])
@pytest.mark.parametrize("kind", ["audio/wav", "audio/mpeg"])
def test_a_wavs_header_gives_its_rate_and_is_not_audio(report, piece, kind):
    with wave.open(file := io.BytesIO(), "wb") as wav:
        wav.setparams((2, 2, 8000, 0, "NONE", ""))
        wav.writeframes(bytes(3 * 4 * 8000))
    header, samples = file.getvalue()[:44], file.getvalue()[44:]

    async def answer(request, response):
        response.start(kind=kind)
        for at in range(0, 44, piece):
            response.send(header[at : at + piece])
        await asyncio.sleep(0.5)
        response.send(samples)

    (level,) = report(Server(answer), "--duration=1")["levels"]
    assert (level["first_audio_ms"], level["throughput"]) == (all_at(500), pytest.approx(2 * 3))


def test_the_requests_carry_what_was_given(report, tmp_path, monkeypatch):
    monkeypatch.setenv("TALKPORT_API_KEY", "ours")
    monkeypatch.setenv("HTTP_PROXY", "unusable://")
    report(server := paced(0.1, 0), "--duration=100")
    assert "ours" not in server.requests[0].head
    assert sorted({request.words for request in server.requests})[::9] == [3, 46]
    usual = {"model": "tts-1", "voice": "alloy", "response_format": "pcm"}
    assert server.requests[0].fields == usual | {"input": "Yes, it works."}

    monkeypatch.setenv("TALKPORT_BENCH_API_KEY", "sésame\n")
    (lines := tmp_path / "lines.txt").write_bytes('Déjà, "vu".\r\n \r\n你好。\r\n'.encode("utf-16"))
    fields = "--field=sample_rate=12000", "--field", "language = de", '--field=pronounce={"a":"b"}'
    options = "--model=m", "--voice=7", "--sentences", lines, "--duration=5", *fields
    (level,) = report(server := paced(0.1, 0), *options)["levels"]
    words = sum(request.words for request in server.requests[1:])
    assert level["throughput"] == pytest.approx(words * 2 * WORD_SECONDS / 5, rel=0.03)
    assert {request.fields.pop("input") for request in server.requests} == {'Déjà, "vu".', "你好。"}
    given = {"model": "m", "voice": "7", "language": "de", "pronounce": {"a": "b"}}
    assert server.requests[-1].fields == usual | given | {"sample_rate": 12000}
    assert "Authorization: Bearer sésame\r\n" in server.requests[-1].head

    lines.write_bytes("a|Déjà vu.\nb|Encore.".encode("cp1252"))
    report(server := paced(0.1, 0), "--sentences", lines, "--encoding=cp1252", "--duration=5")
    assert {request.fields["input"] for request in server.requests} == {"Déjà vu.", "Encore."}


@pytest.mark.parametrize(
    ("given", "path"),
    [
        ("/", "/v1/audio/speech"),
        ("/v1/", "/v1/audio/speech"),
        ("/audio/speech", "/audio/speech"),
        ("/tts/v2", "/tts/v2/audio/speech"),
        ("/a/audio/speech?version=1", "/a/audio/speech?version=1"),
    ],
)
def test_the_url_is_a_root_a_base_or_the_route(report, given, path):
    report(server := paced(0.1, 0), "--duration=0.1", url=URL + given)
    assert {request.path for request in server.requests} == {path}


@pytest.mark.filterwarnings("always::talkport.TalkportWarning")
def test_a_command_that_cannot_keep_up_says_so(bench):
    async def answer(request, response):
        asyncio.get_running_loop().clock.now += 0.3  # as if its process had not been run
        response.start()
        response.send_word()

    _, _, errors = bench(Server(answer), "--duration=3")
    assert "Warning: This command itself ran up to" in errors


async def unauthorized(request, response):
    response.fail(401, "No\x1b[2J\nkey.")


async def compressed(request, response):
    response.start(kind="audio/mpeg")
    response.send(b"\xff\xf3" + bytes(100))


async def mislabelled(request, response):
    response.start()
    response.send(b"OggS" + bytes(100))


async def empty(request, response):
    response.start()


async def stalled(request, response):
    response.start()
    response.send_word()
    await asyncio.sleep(1000)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (unauthorized, "answered 401: No [2J key. Give its key as --api-key."),
        (compressed, "sent audio/mpeg, but only 16-bit PCM and WAV"),
        (mislabelled, "sent Ogg, but only"),
        (empty, "had no audio"),
        (stalled, "no audio for 60 s"),
    ],
)
def test_a_server_that_cannot_be_measured_gets_one_request(bench, tmp_path, answer, message):
    (chart := tmp_path / "a.svg").write_text("old")
    status, out, errors = bench(server := Server(answer), "--max-latency=1", "--chart", chart)
    assert (status, out, len(server.requests), chart.read_text()) == (1, "", 1, "old")
    (line,) = errors.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("options", "url", "message"),
    [
        ([], None, "either a BUNDLE, or the --url"),
        (["demo"], URL, "either a BUNDLE, or the --url"),
        (["demo", "--rate=1"], None, "--rate needs --url"),
        (["--frames=100"], URL, "--frames needs a BUNDLE"),
        (["--chart=a.svg"], URL, "--chart needs --max-latency"),
        (["--rate=1", "--concurrency=1"], URL, "only one of --rate and --concurrency"),
        (["--rate=nan"], URL, "not a number of requests a second"),
        (["--max-latency=500"], URL, "not a number of seconds, above 0 and at most 30"),
        (["--max-latency=1", "--chart=a.png"], URL, "such as a.svg"),
        (["--max-latency=1", "--chart=no/a.svg"], URL, "there is no folder no"),
        (["--field=speed"], URL, "not NAME=VALUE"),
        (["--field=sample_rate=8k"], URL, "must be a whole number"),
        (["--text= "], URL, "The text is empty"),
        (["--sentences=blank.txt"], URL, "has 0 sentences"),
        (["--encoding=gbk"], URL, "--encoding needs --sentences"),
        (["--sentences=none.txt"], URL, "none.txt: No such file"),
        (["--api-key=a\nb"], URL, "a line break"),
        ([], "127.0.0.1:1", "is not like http://"),
        ([], "http://127.0.0.1:99999", "is not like http://"),
        ([], "http://127.0.0.999", "--url cannot be used"),
    ],
)
def test_mistakes_get_one_line_and_send_nothing(
    bench, tmp_path, monkeypatch, options, url, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "blank.txt").write_text("\n \n")
    status, _, errors = bench(server := paced(0, 0), *options, url=url)
    (line,) = errors.splitlines()
    assert status
    assert message in line
    assert not server.requests
