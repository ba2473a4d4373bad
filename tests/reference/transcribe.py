"""Print, as JSON, what Whisper hears in each 16 kHz clip of an .npz file."""

import json
import sys

import numpy as np
from transformers import WhisperForConditionalGeneration, WhisperProcessor

MODEL = "openai/whisper-base"

if __name__ == "__main__":
    processor = WhisperProcessor.from_pretrained(MODEL)
    clips = list(np.load(sys.argv[1]).values())
    features = processor(clips, sampling_rate=16000, return_tensors="pt").input_features
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    tokens = model.generate(features, language="en", task="transcribe", max_new_tokens=128)
    print("\n" + json.dumps(processor.batch_decode(tokens, skip_special_tokens=True)))
