"""The model families, chosen by the `model_type` in a checkpoint's config."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from talkport.errors import CheckpointError
from talkport.exporter.adapter import Adapter, find_adapter
from talkport.exporter.checkpoint import read_json
from talkport.exporter.conversions import check_not_gguf, quantised
from talkport.exporter.families import fish, higgs, higgs_v3, qwen3_omni, qwen3_tts
from talkport.exporter.families.model import Family, Model, ThinkerModel
from talkport.exporter.source import Located, Needs, locate

_FISH = Family(fish.read, Needs(codec=lambda _: fish.CODEC_FILE))
_FAMILIES = {
    "qwen3_tts": Family(qwen3_tts.read, Needs(codec=lambda _: qwen3_tts.CODEC_FOLDER)),
    "qwen3_omni_moe": Family(qwen3_omni.read, Needs(qwen3_omni.TENSORS)),
    "fish_qwen3_omni": _FISH,
    "dual_ar": _FISH,  # as Fish's own tools save it
    "higgs_audio_v2": Family(higgs.read, Needs(codec=higgs.codec_name)),
    "higgs_multimodal_qwen3": Family(higgs_v3.read, Needs()),
}
_OLDER_LAYOUTS = {"higgs_audio": higgs.OLDER_LAYOUT}


class _Kind(msgspec.Struct):
    model_type: str | None = None
    quantization_config: Any = None
    quantization: Any = None  # as MLX names it


class Models(NamedTuple):
    """What was read of a checkpoint, which is at least one of the two."""

    speech: Model | None
    thinker: ThinkerModel | None


def read_model(name: str, codec: Path | None, revision: str | None = None) -> tuple[Located, Model]:
    """From a checkpoint's folder or hub name."""
    source, (speech, _) = read_models(name, codec, revision, thinker=False)
    assert speech
    return source, speech


def read_models(
    name: str,
    codec: Path | None,
    revision: str | None = None,
    *,
    thinker: bool | None,
    lora: Path | None = None,
) -> tuple[Located, Models]:
    """`read_model`, and with it the `thinker`. None takes that only if nothing else is there."""

    def thinks(config: Path) -> bool:
        is_omni = _find_family(config).read is qwen3_omni.read
        if thinker and not is_omni:
            raise CheckpointError(f"{name} has no thinker, so it cannot chat. Qwen3-Omni has one.")
        return is_omni and not qwen3_omni.has_talker(config) if thinker is None else thinker

    def screen(config: Path) -> Needs:
        needs = Needs() if thinks(config) else _find_family(config).needs
        return replace(needs, codec=None) if codec else needs

    given = Adapter(lora) if lora else None  # before any download
    source = locate(name, screen, revision)
    folder, config = source.folder, source.folder / "config.json"
    adapter = find_adapter(folder, given)
    if not thinks(config):
        speech = _find_family(config).read(folder, codec, adapter)
        return source, Models(replace(speech, adapter=adapter), None)
    speaker = None
    if qwen3_omni.has_talker(config) or codec:
        speaker = replace(qwen3_omni.read(folder, codec, adapter, sees=True), adapter=adapter)
    heard_layer = speaker.prompt["hidden_layer"] if speaker else None
    return source, Models(speaker, qwen3_omni.read_thinker(folder, heard_layer, adapter))


def _find_family(config: Path) -> Family:
    check_not_gguf(config)
    found = read_json(config, _Kind)
    kind = found.model_type
    # Of a known family the tensors tell, as the part that is needed may have been left as it was.
    if kind not in _FAMILIES and (found.quantization_config or found.quantization):
        raise quantised(config.parent, f"its {config.name} says so")
    if kind in _OLDER_LAYOUTS:
        raise CheckpointError(f"{config} is in {_OLDER_LAYOUTS[kind]}")
    if kind not in _FAMILIES:
        raise CheckpointError(
            f"Unknown architecture {kind!r} in {config}. talkport exports: {', '.join(_FAMILIES)}."
        )
    return _FAMILIES[kind]
