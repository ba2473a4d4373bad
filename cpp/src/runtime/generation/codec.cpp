#include "runtime/generation/codec.h"

#include <algorithm>
#include <cmath>

#include "runtime/generation/talker.h"

namespace tp {

CodecStream::CodecStream(Engine& engine, const Manifest& manifest, const Reference* reference)
    : engine_(engine),
      manifest_(manifest),
      state_(std::make_shared<Arrays>(reference ? reference->codec_state : Arrays())) {
  if (!state_->empty()) decoded_ = reference->codes.size() / manifest.audio.codebooks();
}

Arrays CodecStream::state() const {
  engine_.bind_codec(state_, 1);
  return engine_.read_state("codec", 0);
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
  Call& call = engine_.bind_codec(state_, count);
  call.put("frames", 0, codes);
  call.put("start", 0, Ints{static_cast<int32_t>(decoded_)});
  call.put("count", 0, Ints{static_cast<int32_t>(count)});
  call.put("end", 0, Ints{static_cast<int32_t>(std::min(end_, decoded_ + count))});
  call.run();
  // Only the part that lies within the utterance is kept.
  const Floats output = call.get<Floats>("audio", 0, size);
  const int64_t start = audio.delay_samples - decoded_ * audio.frame_samples;
  const auto at = [&](int64_t sample) {
    return output.begin() + std::clamp<int64_t>(sample, 0, size);
  };
  samples.insert(samples.end(), at(start), at(start + end_ * audio.frame_samples));
  decoded_ += count;
}

}  // namespace tp
