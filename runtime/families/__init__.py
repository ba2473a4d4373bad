"""Each family's prompt layout: the only part of the runtime that differs between them."""

import re
from collections.abc import Callable
from typing import Any

from talkport.engines.bundle import Bundle
from talkport.engines.errors import BundleError
from talkport.runtime.families import fish, higgs
from talkport.runtime.families.qwen3_omni import Qwen3Omni
from talkport.runtime.families.qwen3_tts import Qwen3TTS
from talkport.runtime.families.script import Family
from talkport.runtime.text.tokenizer import Tokenizer

ANY_SPEAKER_TAG = re.compile(f"{fish.SPEAKER_TAG.pattern}|{higgs.SPEAKER_TAG.pattern}")
_FAMILIES: dict[str, Callable[[dict[str, Any], Tokenizer], Family]] = {
    "qwen3_tts": Qwen3TTS,
    "qwen3_omni": Qwen3Omni,
    "fish_s2": fish.Fish,
    "higgs_v2": higgs.Higgs,
}


def find_family(bundle: Bundle, tokenizer: Tokenizer) -> Family:
    name = bundle.manifest.family
    if name not in _FAMILIES:
        raise BundleError(
            f"Bundle {bundle.folder} is of the family {name!r}, but this talkport knows only "
            f"{', '.join(_FAMILIES)}. Upgrade talkport."
        )
    return _FAMILIES[name](bundle.manifest.prompt, tokenizer)
