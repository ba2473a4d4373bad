// The only speech loop: it makes a request of each segment, and gives the audio as it is heard.
// One thread at a time may use it.
#pragma once

#include "runtime/audio/pauses.h"
#include "runtime/audio/tempo.h"
#include "runtime/model.h"
#include "runtime/segment_queue.h"

namespace tp {

struct Chunk {
  Floats audio;
  Ints codes;
  std::string text;  // its segment's, as far as that has come
  bool ends_segment = false;
};

class Pipeline {
 public:
  enum class Progress { kWorking, kChunk, kNeedsText, kEnded };

  // With no `text`, it reads the `inbox`. Bad options, and a bad whole text, throw here.
  Pipeline(Model& model, const char* text, Inbox& inbox, const talkport_speak_options& options,
           std::shared_ptr<const Reference> voice, std::shared_ptr<Listener> listener);

  // At most about one call of the engine. With kChunk, it has filled `chunk`.
  Progress advance(Chunk& chunk);
  talkport_finish reason() const { return reason_; }  // so far
  double idle_timeout() const { return segments_.idle_timeout(); }

 private:
  Progress finish(Chunk& chunk);
  void start_attempt();
  std::shared_ptr<Request> new_request(const Script& script, int64_t number, bool text_open) const;
  void feed();
  void look_ahead();
  Progress pull(Chunk& chunk, talkport_finish& reason);
  bool retried(Chunk& chunk, talkport_finish reason);
  void shape(Chunk& chunk, talkport_finish reason);
  void close_segment(talkport_finish reason);
  void note(talkport_finish reason);

  Model& model_;
  Inbox& inbox_;
  const talkport_speak_options options_;  // whose pointers do not last
  const SamplingPlan plan_;
  const std::shared_ptr<Listener> listener_;
  SegmentQueue segments_;
  Pauses pauses_;

  // Of the open segment.
  int64_t number_ = 0, attempt_ = 0;
  std::shared_ptr<Request> request_;
  std::optional<CodecStream> codec_;
  std::optional<Tempo> tempo_;
  Chunk made_;  // its codes so far, and with `retry` its audio too

  std::map<int64_t, std::shared_ptr<Request>> ahead_;  // first attempts at later segments
  bool looked_ahead_ = false;                          // since the open segment began
  int64_t frames_ = 0, samples_ = 0;                   // so far
  talkport_finish reason_ = TALKPORT_FINISH_STOP;
  bool ended_ = false;
};

bool is_cut_short(talkport_finish reason);

}  // namespace tp
