"""What `verify`, `bench` and warm-ups say. A server's invented voice depends on it too."""

from talkport.engines.manifest import Manifest

TEXT = (
    "The morning train left the station early, and by noon we could see the mountains rising "
    "beyond the wide river."
)


def sample_text(manifest: Manifest) -> str:
    voice = manifest.voices.demo_voice
    return " ".join(voice.words[: voice.max_words]) if voice else TEXT
