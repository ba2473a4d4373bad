#include "runtime/generation/prefixes.h"

#include <algorithm>

namespace tp {
namespace {

constexpr size_t kPrefixesKept = 32;

}  // namespace

PrefixCache::PrefixCache(Engine& engine, const Manifest& manifest)
    : engine_(engine), manifest_(manifest) {}

void PrefixCache::restore(int row, Request& request) {
  if (!bring_to_front(prefix_of(request))) return;
  engine_.write_cache(row, kept_.front().slots, kept_.front().cache);
  request.position = kept_.front().slots;
}

void PrefixCache::keep(int row, const Request& request) {
  Prefix prefix = prefix_of(request);
  // Other engines may round differently after a kept prefix, and a seed's speech with them.
  if (!engine_.batch_invariant() || !prefix.slots || bring_to_front(prefix)) return;
  prefix.cache = engine_.read_cache(row, prefix.slots);
  kept_.push_front(std::move(prefix));
  int64_t slots = 0;
  for (const Prefix& each : kept_) slots += each.slots;
  for (; kept_.size() > kPrefixesKept || slots > manifest_.limits.context; kept_.pop_back())
    slots -= kept_.back().slots;
}

PrefixCache::Prefix PrefixCache::prefix_of(const Request& request) const {
  // A prefill needs two more tokens.
  const int64_t slots = std::max<int64_t>(std::min(request.prompt.shared, request.tokens() - 2), 0);
  return {slots,
          request.embeds(0, slots),
          rows_of(request.prompt.codes, manifest_.audio.codebooks(), 0, slots),
          {}};
}

bool PrefixCache::bring_to_front(const Prefix& wanted) {
  const auto found = std::find_if(kept_.begin(), kept_.end(), [&](const Prefix& each) {
    return each.codes == wanted.codes && each.embeds == wanted.embeds;
  });
  if (found == kept_.end()) return false;
  kept_.splice(kept_.begin(), kept_, found);
  return true;
}

}  // namespace tp
