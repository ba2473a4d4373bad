"""Speak one text with `qwen-tts`, for `versus_peers` to time. Runs in the reference environment."""

import contextlib
import sys
from pathlib import Path

checkpoint, text, frames, threads, dtype, codec_dtype = sys.argv[1:]
with contextlib.redirect_stdout(sys.stderr):  # it prints notices
    import torch

    from tests.reference.qwen_upstream import load_upstream

    torch.set_num_threads(int(threads))
    torch.manual_seed(1)
    tts = load_upstream(Path(checkpoint), getattr(torch, dtype))
    tts.model.speech_tokenizer.model.to(getattr(torch, codec_dtype))
    print("Model loaded", flush=True)
    options = {"speaker": "ryan", "language": "english", "max_new_tokens": int(frames) + 1}
    (audio,), _ = tts.generate_custom_voice(text, **options)
sys.stdout.buffer.write((audio * 32767).astype("<i2").tobytes())
sys.stdout.buffer.flush()
