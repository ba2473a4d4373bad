// A loaded bundle: the parts that all of its streams share. Any thread may call it. Those who need
// the engine take turns, in order of arrival, and a turn is about one call of a graph.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/generation/codec.h"
#include "runtime/generation/scheduler.h"

namespace tp {

class Model {
 public:
  // One thread's hold on the engine, the scheduler and the requests that it has.
  class Turn {
   public:
    explicit Turn(Model& model);
    Turn(const Turn&) = delete;
    ~Turn();

    Scheduler& scheduler;

   private:
    Model& model_;
  };

  using OpenEngine = std::function<std::unique_ptr<Engine>(const Bundle&)>;

  Model(const Path& folder, const OpenEngine& open, Warn warning);

  const Manifest& manifest() const { return bundle.manifest; }
  int rows() const { return engine_->rows(); }
  bool batch_invariant() const { return engine_->batch_invariant(); }
  // To be used only in a turn.
  CodecStream open_codec(const Reference* voice) { return {*engine_, manifest(), voice}; }
  // Gives `voice` the codec's state after its frames, where the model goes on from a clip's sound,
  // unless it has one that fits. It gives up once a `listener` is gone.
  void prime(Reference& voice, const Listener* listener = nullptr);

  const Warn warn;
  Bundle bundle;
  const Prompter prompter;

 private:
  std::unique_ptr<Engine> engine_;
  Scheduler scheduler_;
  std::mutex mutex_;  // for what follows
  std::condition_variable turn_ended_;
  uint64_t turns_asked_ = 0, turns_ended_ = 0;
  std::thread::id holder_;
};

}  // namespace tp
