// Gives the batch's rows to requests, in order of arrival, and steps those together. A request that
// waits for text, or is ahead of its turn, gives way to one that is neither: its row is copied out,
// and later copied back.
#pragma once

#include "runtime/generation/prefixes.h"
#include "runtime/generation/talker.h"

namespace tp {

class Scheduler {
 public:
  Scheduler(Engine& engine, const Manifest& manifest);

  // It is kept until all of it is sampled, or its listener is gone.
  void add(std::shared_ptr<Request> request);
  // One call of the engine: a piece of a prefill, or a step. A failure goes to the call's requests.
  void advance();

 private:
  struct Entry {
    std::shared_ptr<Request> request;
    int row = -1;
    bool may_run = false;
    Arrays state;  // these two are what its row held, while it has none
    std::string cache;
  };

  void drop_finished();
  void choose();
  void seat(Entry& entry);
  int take_row(const Request& request);
  template <class Work>
  void attempt(const std::vector<int>& rows, Work work);

  Engine& engine_;
  Talker talker_;
  PrefixCache prefixes_;
  std::list<Entry> entries_;
  bool just_prefilled_ = false;
};

}  // namespace tp
