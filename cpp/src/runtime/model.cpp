#include "runtime/model.h"

#include <algorithm>

#include "runtime/checks/self_check.h"

namespace tp {
namespace {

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

// A plain mutex would let a busy reader take it again and again.
Model::Turn::Turn(Model& model) : scheduler(model.scheduler_), model_(model) {
  std::unique_lock lock(model.mutex_);
  if (model.holder_ == std::this_thread::get_id()) {
    throw input_error({"A callback used the model that called it. Wait until that call returns."});
  }
  const uint64_t number = model.turns_asked_++;
  model.turn_ended_.wait(lock, [&] { return model.turns_ended_ == number; });
  model.holder_ = std::this_thread::get_id();
}

Model::Turn::~Turn() {
  const std::lock_guard lock(model_.mutex_);
  model_.holder_ = {};
  ++model_.turns_ended_;
  model_.turn_ended_.notify_all();
}

Model::Model(const Path& folder, const OpenEngine& open, Warn warning)
    : warn(std::move(warning)),
      bundle(folder),
      prompter(bundle),
      engine_(open_checked_engine(
          bundle, [&] { return open(bundle); }, warn)),
      scheduler_(*engine_, manifest()) {
  // So that a stream does not stop for each new length.
  const auto state = std::make_shared<Arrays>();
  for (int64_t length = std::min(kLargestChunk, manifest().limits.max_chunk); length; --length)
    engine_->bind_codec(state, length);
}

void Model::prime(Reference& voice, const Listener* listener) {
  const bool continues = prompter.family().continues_codec && !voice.text.empty();
  if (continues && state_fits(voice.codec_state, manifest().graphs.at("codec"))) return;
  voice.codec_state.clear();
  const int64_t codebooks = manifest().audio.codebooks(), frames = voice.codes.size() / codebooks;
  if (!continues || !frames) return;
  if (frames >= manifest().limits.context) {
    throw input_error({"The voice has ", frames, " frames, but this bundle's context holds ",
                       manifest().limits.context,
                       ". Use a shorter clip or export with a larger --context."});
  }
  CodecStream codec = open_codec(nullptr);
  for (int64_t start = 0; start < frames && !(listener && listener->gone); start += kLargestChunk) {
    const Turn turn(*this);
    codec.decode(rows_of(voice.codes, codebooks, start, start + kLargestChunk), false);
    if (start + kLargestChunk >= frames) voice.codec_state = codec.state();
  }
}

}  // namespace tp
