#include "runtime/synthesizer.h"

#include <algorithm>
#include <cmath>

#include "runtime/codec.h"
#include "runtime/frames.h"
#include "runtime/self_check.h"

namespace tp {
namespace {

constexpr int64_t kLargestChunk = 8;  // frames; longer ones would delay audio for little speed

struct FrameLimit {
  int64_t frames;
  talkport_finish reason;
};

FrameLimit frame_limit(int32_t max_frames, const Prompt& prompt, const AudioFormat& audio) {
  const bool given = max_frames != TALKPORT_DEFAULT;
  if (given && max_frames < 1)
    throw input_error({"max_frames is ", max_frames, ", but it must be 1 or more."});
  const double frames = given ? max_frames : std::ceil(prompt.seconds / audio.frame_seconds());
  if (frames > prompt.room) return {prompt.room, TALKPORT_FINISH_CONTEXT};
  return {static_cast<int64_t>(frames),
          given ? TALKPORT_FINISH_MAX_FRAMES : TALKPORT_FINISH_BUDGET};
}

void warn_if_cut(talkport_finish reason, double seconds, const Warn& warn) {
  const char* advice =
      reason == TALKPORT_FINISH_BUDGET
          ? "it ran far longer than its text should take. Try another seed."
      : reason == TALKPORT_FINISH_CONTEXT
          ? "the bundle's context is full. Shorten the text or export with a larger --context."
      : reason == TALKPORT_FINISH_EARLY_STOP
          ? "the model stopped before it had read all of its text. Try another seed."
          : nullptr;
  if (advice) warn(join({"The speech was cut at ", std::round(seconds * 10) / 10, " s: ", advice}));
}

bool state_fits(const Arrays& state, const GraphSpec& graph) {
  size_t count = 0;
  for (const TensorSpec& spec : graph.inputs) {
    if (spec.role != Role::kState) continue;
    const auto found = state.find(spec.name);
    if (found == state.end() || found->second.dtype != spec.dtype ||
        found->second.shape != spec.shape)
      return false;
    ++count;
  }
  return count == state.size();
}

}  // namespace

Synthesizer::Synthesizer(const Path& folder, int threads, int device, Warn warn)
    : warn_(std::move(warn)),
      bundle_(folder),
      prompter_(bundle_),
      engine_(open_checked_engine(
          bundle_, [&] { return open_engine(bundle_, threads, device, warn_); }, warn_)) {
  // So that a stream does not stop for each new length.
  for (int64_t length = 1; length <= std::min(kLargestChunk, manifest().limits.max_chunk);
       ++length) {
    engine_->bind({"codec"}, length);
  }
}

Reference Synthesizer::open_voice(const Path& path) {
  Reference voice = read_voice(path, manifest());
  if (!voice.continues_codec() || state_fits(voice.codec_state, manifest().graphs.at("codec")))
    return voice;
  const int64_t codebooks = manifest().audio.codebooks(), frames = voice.codes.size() / codebooks;
  if (frames >= manifest().limits.context) {
    throw input_error({"The voice has ", frames, " frames, but this bundle's context holds ",
                       manifest().limits.context,
                       ". Use a shorter clip or export with a larger --context."});
  }
  CodecStream codec(*engine_, manifest());
  for (int64_t start = 0; start < frames; start += kLargestChunk) {
    codec.decode(rows_of(voice.codes, codebooks, start, start + kLargestChunk), false);
  }
  voice.codec_state = engine_->read_state("codec");
  return voice;
}

talkport_finish Synthesizer::speak(const char* text, const talkport_speak_options& options,
                                   const Reference* reference, const OnChunk& on_chunk) {
  const AudioFormat& audio = manifest().audio;
  const size_t codebooks = audio.codebooks();
  const SamplingPlan plan(options, manifest(), warn_);
  const Prompt prompt = prompter_.build(text, options, reference, warn_);
  const FrameLimit limit = frame_limit(options.max_frames, prompt, audio);
  if (!reference && manifest().voices.needs_voice) {
    warn_("This model is made for cloning. With no voice, its voice is arbitrary.");
  }
  FrameLoop loop(*engine_, manifest(), prompt, plan);
  CodecStream codec(*engine_, manifest(), reference);
  talkport_finish reason = TALKPORT_FINISH_NONE;
  int64_t sent = 0;
  // By one frame each time: doubling would leave a player waiting sooner.
  for (int64_t size = 1; !reason; size = std::min(size + 1, kLargestChunk)) {
    const int64_t wanted = std::min(std::max(sent, audio.lookahead_frames) + size, limit.frames);
    while (loop.frames() < wanted && !loop.stopped()) loop.step();
    if (loop.frames() >= limit.frames) reason = limit.reason;
    if (loop.stopped())
      reason = loop.text_left() ? TALKPORT_FINISH_EARLY_STOP : TALKPORT_FINISH_STOP;
    const Ints codes = loop.frames_from(sent);
    const Floats samples = codec.decode(codes, reason != TALKPORT_FINISH_NONE);
    const talkport_chunk chunk{samples.data(), samples.size(), codes.data(),
                               codes.size() / codebooks, codebooks};
    sent += chunk.frames;
    if ((chunk.samples || chunk.frames) && !on_chunk(chunk)) return TALKPORT_FINISH_NONE;
  }
  warn_if_cut(reason, sent * audio.frame_seconds(), warn_);
  return reason;
}

}  // namespace tp
