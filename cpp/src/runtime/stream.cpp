#include "runtime/stream.h"

#include <cmath>

namespace tp {

Stream::Stream(std::shared_ptr<Model> model, const char* text,
               const talkport_speak_options& options, std::shared_ptr<const Reference> voice)
    : model_(std::move(model)),
      pipeline_(*model_, text, inbox_, options, std::move(voice), listener_) {
  if (text) inbox_.finish();
}

void Stream::cancel() {
  listener_->gone = true;
  inbox_.close();
}

talkport_status Stream::read(double wait_seconds, const talkport_chunk*& chunk) {
  if (reading_.exchange(true))
    throw input_error({"This stream is being read already. Read it on one thread at a time."});
  struct Reading {
    std::atomic<bool>& flag;
    ~Reading() { flag = false; }
  } reading{reading_};
  if (failure_) std::rethrow_exception(failure_);
  if (ended_) return TALKPORT_END;
  try {
    const talkport_status status = next_chunk(wait_seconds);
    if (status == TALKPORT_OK) {
      const size_t codebooks = model_->manifest().audio.codebooks();
      view_ = {chunk_.audio.data(), chunk_.audio.size(),
               chunk_.codes.data(), chunk_.codes.size() / codebooks,
               codebooks,           chunk_.text.c_str(),
               chunk_.ends_segment};
      chunk = &view_;
    }
    if ((ended_ = status == TALKPORT_END)) cancel();
    return status;
  } catch (...) {
    failure_ = std::current_exception();
    cancel();
    throw;
  }
}

talkport_status Stream::next_chunk(double wait_seconds) {
  using Progress = Pipeline::Progress;
  const double deadline = Inbox::now() + wait_seconds;
  while (!listener_->gone) {
    const Progress progress = pipeline_.advance(chunk_);
    if (progress == Progress::kEnded) return TALKPORT_END;
    if (progress == Progress::kChunk &&
        (!chunk_.audio.empty() || !chunk_.codes.empty() || chunk_.ends_segment))
      return TALKPORT_OK;
    if (progress == Progress::kNeedsText &&
        !inbox_.wait(deadline, listener_->patient ? INFINITY : pipeline_.idle_timeout()))
      return TALKPORT_NEED_TEXT;
  }
  throw Error(TALKPORT_CANCELLED, {"The stream was cancelled."});
}

}  // namespace tp
