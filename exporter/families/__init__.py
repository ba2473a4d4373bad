"""The model families, chosen by the `model_type` in a checkpoint's config."""

from pathlib import Path

import msgspec

from talkport.errors import CheckpointError
from talkport.exporter.checkpoint import read_json
from talkport.exporter.families import fish, higgs, qwen3_omni, qwen3_tts
from talkport.exporter.families.model import Family, Model
from talkport.exporter.source import Located, locate

_FAMILIES = {
    "qwen3_tts": Family(qwen3_tts.read),
    "qwen3_omni_moe": Family(qwen3_omni.read, qwen3_omni.TENSORS),
    "fish_qwen3_omni": Family(fish.read),
    "higgs_audio_v2": Family(higgs.read),
}
_OLDER_LAYOUTS = {"higgs_audio": higgs.OLDER_LAYOUT}


class _Kind(msgspec.Struct):
    model_type: str | None = None


def read_model(name: str, codec: Path | None, revision: str | None = None) -> tuple[Located, Model]:
    """From a checkpoint's folder or hub name."""
    source = locate(name, lambda config: _find_family(config).tensors, revision)
    return source, _find_family(source.folder / "config.json").read(source.folder, codec)


def _find_family(config: Path) -> Family:
    kind = read_json(config, _Kind).model_type
    if kind in _OLDER_LAYOUTS:
        raise CheckpointError(f"{config} is in {_OLDER_LAYOUTS[kind]}")
    if kind not in _FAMILIES:
        raise CheckpointError(
            f"Unknown architecture {kind!r} in {config}. talkport exports: {', '.join(_FAMILIES)}."
        )
    return _FAMILIES[kind]
