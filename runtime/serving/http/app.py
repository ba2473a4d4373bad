"""The routes. Those that are plain functions run on a thread, and may block."""

import importlib.metadata
import time
from typing import Any

from fastapi import FastAPI, Request, Response, WebSocket
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from talkport import Synthesizer
from talkport.errors import TalkportError
from talkport.runtime.serving.http.chat import ChatService
from talkport.runtime.serving.http.chat_fields import ChatRequest
from talkport.runtime.serving.http.errors import ApiError, api_error
from talkport.runtime.serving.http.fields import SpeechRequest, VoiceForm, parse, parse_json
from talkport.runtime.serving.http.limits import limited
from talkport.runtime.serving.http.live import LiveSession
from talkport.runtime.serving.http.metrics import Metrics
from talkport.runtime.serving.http.page import page_html
from talkport.runtime.serving.http.realtime.session import RealtimeSession
from talkport.runtime.serving.http.responses import in_thread_to_end
from talkport.runtime.serving.http.settings import Settings
from talkport.runtime.serving.http.speaking import SpeechService
from talkport.runtime.serving.http.speech import SpeechResponse
from talkport.runtime.serving.http.word_times import TimedSpeechResponse


def make_app(
    tts: Synthesizer, service: SpeechService | None, metrics: Metrics, settings: Settings
) -> FastAPI:
    """A model that only writes text has no `service`."""
    version = importlib.metadata.version("talkport")
    app = FastAPI(
        title="talkport", version=version, redoc_url=None, swagger_ui_oauth2_redirect_url=None
    )
    for kind in ApiError, TalkportError, HTTPException, ClientDisconnect, OSError, Exception:
        app.add_exception_handler(kind, _error_response)
    model_fields = _describe(tts)
    if service:
        _add_speech_routes(app, service)
    chat = ChatService(tts, service.voices if service else None, settings).respond
    app.post("/v1/chat/completions", name="chat", openapi_extra=_body(ChatRequest))(chat)

    @app.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        return {"object": "list", "data": [model_fields]}

    @app.get("/v1/audio/models")
    async def list_speech_models() -> dict[str, Any]:
        return {"models": [model_fields]}  # as Open WebUI reads them

    @app.get("/v1/models/{name:path}")
    async def describe_model(name: str) -> dict[str, Any]:
        return model_fields  # it answers to any name

    @app.get("/health")
    @app.head("/health", include_in_schema=False)
    @app.head("/ready", include_in_schema=False)
    @app.get("/ready")  # which the gate refuses while draining
    async def alive() -> dict[str, str]:
        if not tts.status().healthy:
            message = "The model has failed, or its bundle was copied over. Restart the server."
            raise ApiError(503, "model_failed", message)
        return {"status": "ok"}

    @app.get("/metrics")
    def read_metrics() -> Response:
        return Response(metrics.text(), media_type=CONTENT_TYPE_LATEST)

    return app


def _add_speech_routes(app: FastAPI, service: SpeechService) -> None:
    voices, limits, strict = service.voices, service.settings.limits, service.settings.strict

    @app.get("/", include_in_schema=False)
    def page() -> Response:
        return HTMLResponse(page_html())

    @app.post("/v1/audio/speech", openapi_extra=_body(SpeechRequest))
    async def speak(request: Request) -> Response:
        with service.metrics.counting_failure():
            fields = parse_json(SpeechRequest, await limits.speech_body(request), strict=strict)
            limits.check_text(len(fields.input), "input")
            if fields.word_times:
                return TimedSpeechResponse(service, fields)
            return SpeechResponse(service, fields, request.scope["http_version"])

    @app.websocket("/v1/audio/speech/live")
    async def speak_live(socket: WebSocket) -> None:
        await LiveSession(socket, service).run()

    @app.websocket("/v1/realtime")
    async def converse(socket: WebSocket) -> None:
        await RealtimeSession(socket, service).run()

    @app.get("/v1/audio/voices")
    def list_voices() -> dict[str, Any]:
        listed = voices.describe()
        return {"object": "list", "data": listed, "voices": listed}  # Open WebUI reads the latter

    @app.post("/v1/audio/voices", openapi_extra=_body(VoiceForm, "multipart/form-data"))
    async def register_voice(request: Request) -> dict[str, Any]:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            message = "Send a multipart form with a name, and a clip as audio_sample."
            raise ApiError(400, "invalid_request", message)
        async with limited(request, limits.upload).form(max_files=1, max_fields=16) as given:
            form = parse(VoiceForm, dict(given), strict=True)
            limits.check_text(len(form.ref_text or ""), "ref_text")
            async with service.cloning:
                clip = await form.audio_sample.read()
                voice = form.name, clip, form.ref_text, form.consent
                return await in_thread_to_end(lambda: voices.register(*voice))

    @app.delete("/v1/audio/voices/{name:path}")
    def delete_voice(name: str) -> dict[str, Any]:
        return voices.delete(name)


def _describe(tts: Synthesizer) -> dict[str, Any]:
    speech = tts.manifest if tts.can_speak else None
    demo_voice = speech.voices.demo_voice if speech else None
    return {
        "id": tts.name,
        "object": "model",
        "owned_by": "talkport",
        "created": int(time.time()),
        "languages": speech.voices.languages if speech else (),
        "cloning": bool(speech and speech.cloning),
        "instructions": bool(speech and speech.voices.instructions),
        "words": demo_voice.words if demo_voice else None,
    }


def _body(kind: type[BaseModel], media_type: str = "application/json") -> dict[str, Any]:
    """For the OpenAPI page, since the routes read their bodies themselves, within a limit."""

    def inlined(node: Any) -> Any:
        if isinstance(node, dict) and "$ref" in node:
            return inlined(parts[node["$ref"].rpartition("/")[2]])
        if isinstance(node, dict):
            return {key: inlined(value) for key, value in node.items()}
        return list(map(inlined, node)) if isinstance(node, list) else node

    schema = kind.model_json_schema()
    parts = schema.pop("$defs", {})
    return {"requestBody": {"required": True, "content": {media_type: {"schema": inlined(schema)}}}}


async def _error_response(request: Request, error: Exception) -> Response:
    return api_error(error).response()
