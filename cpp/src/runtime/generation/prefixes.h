// Keeps the KV cache of what a speaker, an instruction or a cloned voice puts before every text.
#pragma once

#include <list>

#include "runtime/generation/request.h"

namespace tp {

class PrefixCache {
 public:
  PrefixCache(Engine& engine, const Manifest& manifest);

  // Starts a new request after its prefix, if that is kept.
  void restore(int row, Request& request);
  // For a request whose prompt has been read. Those used longest ago make room.
  void keep(int row, const Request& request);

 private:
  struct Prefix {
    int64_t slots;
    Floats embeds;  // with `codes`, what it is known by
    Ints codes;
    std::string cache;
  };

  Prefix prefix_of(const Request& request) const;
  bool bring_to_front(const Prefix& wanted);

  Engine& engine_;
  const Manifest& manifest_;
  std::list<Prefix> kept_;  // the latest first
};

}  // namespace tp
