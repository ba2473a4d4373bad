// The stream that callers hold: any thread pushes text or cancels, while one at a time reads.
#pragma once

#include "runtime/pipeline.h"

namespace tp {

class Stream {
 public:
  // With no `text`, that is pushed into the inbox.
  Stream(std::shared_ptr<Model> model, const char* text, const talkport_speak_options& options,
         std::shared_ptr<const Reference> voice);
  ~Stream() { cancel(); }

  Inbox& inbox() { return inbox_; }
  void cancel();
  // TALKPORT_OK with a `chunk`, which lasts until the next read; TALKPORT_NEED_TEXT, after waiting
  // so long for some; or TALKPORT_END. Once it has thrown, it always throws the same.
  talkport_status read(double wait_seconds, const talkport_chunk*& chunk);
  talkport_finish reason() const { return pipeline_.reason(); }

 private:
  talkport_status next_chunk(double wait_seconds);

  const std::shared_ptr<Model> model_;
  const std::shared_ptr<Listener> listener_ = std::make_shared<Listener>();
  Inbox inbox_;
  Pipeline pipeline_;
  std::atomic<bool> reading_{false};
  bool ended_ = false;
  std::exception_ptr failure_;
  Chunk chunk_;
  talkport_chunk view_{};
};

}  // namespace tp
