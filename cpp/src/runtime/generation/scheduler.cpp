#include "runtime/generation/scheduler.h"

#include <algorithm>
#include <set>

namespace tp {
namespace {

constexpr double kAmpleSeconds = 1.5;  // of audio, with which a player can wait for other work

}  // namespace

Scheduler::Scheduler(Engine& engine, const Manifest& manifest)
    : engine_(engine), talker_(engine, manifest), prefixes_(engine, manifest) {}

void Scheduler::add(std::shared_ptr<Request> request) {
  drop_finished();
  entries_.emplace_back().request = std::move(request);
}

void Scheduler::advance() {
  drop_finished();
  choose();
  std::vector<int> prefilling, ready;
  for (const bool ahead : {false, true}) {
    for (Entry& entry : entries_) {
      if (!entry.may_run || entry.request->ahead != ahead) continue;
      if (entry.row < 0) seat(entry);
      if (entry.row < 0 || entry.request->failure) continue;
      (entry.request->prefilled() ? ready : prefilling).push_back(entry.row);
    }
  }
  // They alternate, so that a long prompt does not silence those who are speaking.
  just_prefilled_ = !prefilling.empty() && (ready.empty() || !just_prefilled_);
  if (just_prefilled_) {
    attempt({prefilling[0]}, [&, row = prefilling[0]] {
      talker_.prefill(row);
      const Request& request = *talker_.requests[row];
      if (request.prefilled() && !request.failure) prefixes_.keep(row, request);
    });
  } else if (!ready.empty()) {
    attempt(ready, [&] { talker_.step(ready); });
  }
}

void Scheduler::drop_finished() {
  entries_.remove_if([this](const Entry& entry) {
    const bool finished = entry.request->all_sampled() || entry.request->listener->gone;
    if (finished && entry.row >= 0) talker_.requests[entry.row] = nullptr;
    return finished;
  });
}

// Requests that are ahead run while every listener has ample audio. A machine that is near real
// time never gets there, so a stream that has it to itself takes one along anyway: a second row
// reads no more weights than the first.
void Scheduler::choose() {
  const auto relaxed = [](const Listener* listener) {
    return listener->patient || listener->buffered() >= kAmpleSeconds;
  };
  std::set<const Listener*> listening;
  for (Entry& entry : entries_) {
    entry.may_run = !entry.request->ahead && !entry.request->starved();
    if (entry.may_run) listening.insert(entry.request->listener.get());
  }
  const bool all_relaxed = std::all_of(listening.begin(), listening.end(), relaxed);
  bool may_ride = listening.size() == 1 && (*listening.begin())->delivered() >= kAmpleSeconds;
  for (Entry& entry : entries_) {
    if (!entry.request->ahead) continue;
    const Listener* listener = entry.request->listener.get();
    const bool rides = listening.count(listener) && std::exchange(may_ride, false);
    entry.may_run = rides || (all_relaxed && relaxed(listener));
  }
}

void Scheduler::seat(Entry& entry) {
  Request& request = *entry.request;
  if ((entry.row = take_row(request)) < 0) return;
  talker_.requests[entry.row] = &request;
  attempt({entry.row}, [&] {
    if (request.position) {
      engine_.write_state("talker", entry.row, std::exchange(entry.state, {}));
      engine_.write_cache(entry.row, request.position, std::exchange(entry.cache, {}));
    } else {
      engine_.clear("talker", entry.row, Role::kState);
      prefixes_.restore(entry.row, request);
    }
  });
}

// The lowest that is free, or else that of the latest request which can give way. -1 is none.
int Scheduler::take_row(const Request& request) {
  const auto& held = talker_.requests;
  if (const auto free = std::find(held.begin(), held.end(), nullptr); free != held.end())
    return static_cast<int>(free - held.begin());
  const auto other = std::find_if(entries_.rbegin(), entries_.rend(), [](const Entry& entry) {
    return entry.row >= 0 && (entry.request->ahead || !entry.may_run);
  });
  if (request.ahead || other == entries_.rend()) return -1;
  attempt({other->row}, [&] {
    other->state = engine_.read_state("talker", other->row);
    other->cache = engine_.read_cache(other->row, other->request->position);
  });
  other->may_run = false;
  return std::exchange(other->row, -1);
}

template <class Work>
void Scheduler::attempt(const std::vector<int>& rows, Work work) {
  try {
    work();
  } catch (...) {
    for (const int row : rows) talker_.requests[row]->failure = std::current_exception();
  }
}

}  // namespace tp
