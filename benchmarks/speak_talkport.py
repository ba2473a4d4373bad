"""Stream one text from a bundle to standard output, for `versus_peers` to time."""

import sys

import talkport

bundle, text, frames, threads, layout = sys.argv[1:]
with talkport.load(bundle, threads=int(threads)) as tts:
    print("Model loaded", file=sys.stderr, flush=True)
    options = {"speaker": "ryan", "language": "english", "layout": layout}
    for chunk in tts.stream(
        text, sampling=talkport.Sampling(seed=1), max_frames=int(frames) or None, **options
    ):
        sys.stdout.buffer.write((chunk.audio * 32767).astype("<i2").tobytes())
        sys.stdout.buffer.flush()
