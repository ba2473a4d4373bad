#include "runtime/codec.h"

#include <algorithm>
#include <cmath>

#include "runtime/frames.h"

namespace tp {

CodecStream::CodecStream(Engine& engine, const Manifest& manifest, const Reference* reference)
    : engine_(engine), manifest_(manifest) {
  if (reference && reference->continues_codec()) {
    engine.write_state("codec", reference->codec_state);
    decoded_ = reference->codes.size() / manifest.audio.codebooks();
  } else {
    engine.clear("codec", Role::kState);
  }
}

Floats CodecStream::decode(Ints codes, bool last) {
  const int64_t codebooks = manifest_.audio.codebooks(), longest = manifest_.limits.max_chunk;
  const int64_t first = decoded_;
  if (last) {
    end_ = decoded_ + codes.size() / codebooks;
    codes.resize(codes.size() + manifest_.audio.lookahead_frames * codebooks);
  }
  Floats samples;
  for (size_t start = 0; start * codebooks < codes.size(); start += longest) {
    decode_piece(rows_of(codes, codebooks, start, start + longest), samples);
  }
  const auto finite = [](float sample) { return std::isfinite(sample); };
  if (!std::all_of(samples.begin(), samples.end(), finite)) throw not_finite("codec", first);
  return samples;
}

void CodecStream::decode_piece(const Ints& codes, Floats& samples) {
  const AudioFormat& audio = manifest_.audio;
  const int64_t count = codes.size() / audio.codebooks(), size = count * audio.frame_samples;
  Call& call = engine_.bind({"codec"}, count);
  call.put("frames", codes);
  call.put("start", Ints{static_cast<int32_t>(decoded_)});
  call.put("count", Ints{static_cast<int32_t>(count)});
  call.put("end", Ints{static_cast<int32_t>(std::min(end_, decoded_ + count))});
  call.run();
  // Only the part that lies within the utterance is kept.
  const Floats output = call.floats("audio", size);
  const int64_t start = audio.delay_samples - decoded_ * audio.frame_samples;
  const auto at = [&](int64_t sample) {
    return output.begin() + std::clamp<int64_t>(sample, 0, size);
  };
  samples.insert(samples.end(), at(start), at(start + end_ * audio.frame_samples));
  decoded_ += count;
}

}  // namespace tp
