#include "runtime/generation/talker.h"

#include <algorithm>

namespace tp {
namespace {

enum Status { kRunning, kStopped, kNotFinite };  // as the talker and the predictor report it

}  // namespace

Talker::Talker(Engine& engine, const Manifest& manifest)
    : requests(engine.rows()),
      engine_(engine),
      manifest_(manifest),
      codebooks_(manifest.audio.codebooks()) {}

Call& Talker::prefill(int row) {
  Request& request = *requests.at(row);
  const int64_t start = request.position;
  const int64_t end = std::min(start + manifest_.limits.max_prefill, request.tokens());
  const Piece piece{request.embeds(start, end),
                    rows_of(request.prompt.codes, codebooks_, start, end)};
  Call& call = run({{row, piece}}, end - start, end == request.tokens());
  // A talker may take a call's last token for audio, so it is read again.
  if (end < request.tokens()) --request.position;
  return call;
}

Call& Talker::step(const std::vector<int>& rows) {
  std::map<int, Piece> pieces;
  for (const int row : rows) {
    const Request& request = *requests.at(row);
    pieces[row] = {request.next_embed(),
                   rows_of(request.sampled, codebooks_, request.steps() - 1, request.steps())};
  }
  return run(pieces, 1, true);
}

Call& Talker::run(const std::map<int, Piece>& pieces, int64_t length, bool sample) {
  const Names graphs = sample ? manifest_.frame_graphs() : Names{"talker"};
  std::map<int, int64_t> slots;
  for (const auto& piece : pieces) slots[piece.first] = requests[piece.first]->position + length;
  Call& call = engine_.bind(graphs, slots, length);
  for (int row = call.rows().first; row < call.rows().first + call.rows().count; ++row) {
    call.put("shift", row, Floats{});  // zeros: only pictures move a position from its slot
    if (!pieces.count(row)) put_idle(call, row);
  }
  for (const auto& [row, piece] : pieces) {
    const Request& request = *requests[row];
    call.put("embeds", row, piece.embeds);
    call.put("codes", row, piece.codes);
    call.put("position", row, Ints{static_cast<int32_t>(request.position)});
    call.put("active", row, Ints{sample});
    call.put("step", row, Ints{static_cast<int32_t>(request.steps())});
    call.put("recent", row, request.recent);
    request.plan.put(call, row, request.steps());
  }
  call.run();
  for (const auto& [row, held] : slots) {
    requests[row]->position = held;
    record(call, graphs, row, sample);
  }
  return call;
}

void Talker::put_idle(Call& call, int row) const {
  // Without pages, a paused row may write its cache, so it is aimed at its next unused slot.
  const int64_t position = requests[row] && !manifest_.paging ? requests[row]->position : 0;
  call.put("position", row, Ints{static_cast<int32_t>(position)});
  for (const char* zeros : {"embeds", "active", "step", "uniform", "redraw", "recent"})
    call.put(zeros, row, Ints{});
  for (const char* none : {"codes", "forced"}) call.put(none, row, Ints(codebooks_, -1));
  for (const char* ones : {"talker_filters", "predictor_filters"})
    call.put(ones, row, Floats(3, 1));
  call.put("penalty", row, Floats{1});
}

void Talker::record(const Call& call, const Names& graphs, int row, bool sample) {
  Request& request = *requests[row];
  for (const std::string& graph : graphs) {
    const int32_t status = call.get<Ints>(graph + "_status", row, 1)[0];
    if (status == kNotFinite) {
      // Masked or not, a NaN left in the cache would poison the next request.
      engine_.clear(graph, row, Role::kCache);
      request.failure = std::make_exception_ptr(not_finite(graph, request.steps()));
      return;
    }
    request.stopped = sample && status == kStopped;
    if (request.stopped) return;
  }
  if (sample) request.record(call.get<Ints>("frame", row, codebooks_));
}

StageError not_finite(const std::string& stage, int64_t frame) {
  return StageError(stage,
                    {"The ", stage, " produced NaN or infinity at frame ", frame,
                     ". `talkport verify` finds damaged files and activations that overflow."});
}

}  // namespace tp
