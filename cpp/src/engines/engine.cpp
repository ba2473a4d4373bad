#include "engines/engine.h"

#include <algorithm>

namespace tp {

int64_t row_offset(const Manifest& manifest, const TensorSpec& spec, int row) {
  return spec.per_row() ? row * spec.bytes({1, manifest.pages_per_row()}) : 0;
}

int64_t largest_bytes(const Manifest& manifest, const std::string& graph, const TensorSpec& spec,
                      int rows) {
  const Limits& limits = manifest.limits;
  if (graph == "codec") return spec.bytes(limits.max_chunk);
  const int64_t prefill = spec.bytes(manifest.extent_for(limits.max_prefill, limits.context));
  return std::max(row_offset(manifest, spec, rows - 1) + prefill,
                  spec.bytes(manifest.extent_for(1, limits.context, rows)));
}

Call::Memory Call::part(const std::string& name, Rows rows) const {
  const Memory& all = host_.at(name);
  return {all.data + all.size * (rows.first - rows_.first) / rows_.count,
          all.size * rows.count / rows_.count};
}

void Call::put_bytes(const std::string& name, Rows rows, const void* values, size_t size) {
  if (!host_.count(name)) return;
  const Memory memory = part(name, rows);
  if (size > memory.size) throw engine_error({"The input ", name, " is too small."});
  std::copy_n(static_cast<const char*>(values), size, memory.data);
  std::fill(memory.data + size, memory.data + memory.size, 0);
}

void Call::get_bytes(const std::string& name, int row, void* values, size_t size) const {
  const Memory memory = part(name, {row, 1});
  if (size > memory.size) throw engine_error({"The output ", name, " is too small."});
  std::copy_n(memory.data, size, static_cast<char*>(values));
}

Call& Engine::bind(const Names& graphs, const std::map<int, int64_t>& slots, int64_t length) {
  const int first = slots.begin()->first;
  const Rows rows = covering({first, slots.rbegin()->first + 1 - first});
  int64_t longest = 0;
  for (const auto& row : slots) longest = std::max(longest, row.second);
  const Extent extent = manifest_.extent_for(length, longest, rows.count);
  Call& call = find_call(graphs, rows.first, extent);
  if (manifest_.paging) describe_pages(call, slots, extent);
  return call;
}

Call& Engine::bind_codec(const std::shared_ptr<Arrays>& state, int64_t length) {
  if (const auto other = in_codec_.lock(); other != state) {
    if (other) *other = read_state("codec", 0);
    in_codec_.reset();  // in case the rest fails
    state->empty() ? clear("codec", 0, Role::kState) : write_state("codec", 0, *state);
    in_codec_ = state;
  }
  return find_call({"codec"}, 0, padded_chunk(length));
}

Call& Engine::find_call(const Names& graphs, int first_row, Extent extent) {
  if (extent.length < 1 || extent.length > manifest_.limits.longest_call(graphs.front())) {
    throw engine_error({"The ", graphs.front(), " cannot take a length of ", extent.length, "."});
  }
  std::unique_ptr<Call>& call =
      calls_[{graphs, {first_row, extent.batch, extent.length, extent.pages, extent.span}}];
  if (!call) call = make_call(graphs, first_row, extent);
  call->rows_ = {first_row, static_cast<int>(extent.batch)};
  return *call;
}

// An idle row has no pages in the call, so it writes to none.
void Engine::describe_pages(Call& call, const std::map<int, int64_t>& slots, Extent extent) const {
  const Rows rows = call.rows();
  Ints owners(extent.pages, -1), starts(extent.pages);
  for (int index = 0; index < rows.count; ++index) {
    const int row = rows.first + index;
    const int64_t held = slots.count(row) ? manifest_.paging->pages_for(slots.at(row)) : 0;
    const int32_t first = index * manifest_.pages_per_row();
    Ints table(call.part("page_table", {row, 1}).size / sizeof(int32_t), first);
    for (int32_t rank = 0; rank < held; ++rank) {
      table.at(rank) = first + rank;
      owners.at(first + rank) = index;
      starts.at(first + rank) = rank * manifest_.paging->page_slots;
    }
    call.put("page_table", row, table);
    call.put("padding", row, Ints{0});
  }
  call.put_bytes("page_rows", rows, owners.data(), owners.size() * sizeof(int32_t));
  call.put_bytes("page_starts", rows, starts.data(), starts.size() * sizeof(int32_t));
}

char* Engine::row_of(const TensorSpec& spec, int row) {
  return buffer(spec.name) + row_offset(manifest_, spec, row);
}

void Engine::clear(const std::string& graph, int row, Role role) {
  for (const TensorSpec& spec : manifest_.graphs.at(graph).inputs) {
    if (spec.role == role) zero(row_of(spec, row), row_offset(manifest_, spec, 1));
  }
}

Arrays Engine::read_state(const std::string& graph, int row) {
  Arrays state;
  for (const TensorSpec& spec : manifest_.graphs.at(graph).inputs) {
    if (spec.role != Role::kState) continue;
    Array& array = state[spec.name] = {spec.dtype, spec.shape, std::string(spec.bytes(1), 0)};
    copy(array.bytes.data(), row_of(spec, row), array.bytes.size());
  }
  return state;
}

void Engine::write_state(const std::string& graph, int row, const Arrays& state) {
  for (const TensorSpec& spec : manifest_.graphs.at(graph).inputs) {
    if (spec.role != Role::kState) continue;
    const Array& array = state.at(spec.name);
    if (array.dtype != spec.dtype || array.shape != spec.shape) {
      throw engine_error({"The state ", spec.name, " does not fit the ", graph, "."});
    }
    copy(row_of(spec, row), array.bytes.data(), array.bytes.size());
  }
}

// A cache is [pages, heads, slots of a page, size], or else [batch, heads, slots, size].
std::vector<std::pair<char*, size_t>> Engine::cache_spans(int row, int64_t slots) {
  std::vector<std::pair<char*, size_t>> spans;
  for (const TensorSpec& spec : manifest_.graphs.at("talker").inputs) {
    if (spec.role != Role::kCache) continue;
    if (manifest_.paging) {
      spans.emplace_back(row_of(spec, row), spec.bytes({1, manifest_.paging->pages_for(slots)}));
      continue;
    }
    const int64_t slot = byte_count(spec.dtype, {spec.shape[3]});
    for (int64_t head = 0; head < spec.shape[1]; ++head)
      spans.emplace_back(row_of(spec, row) + head * spec.shape[2] * slot, slots * slot);
  }
  return spans;
}

std::string Engine::read_cache(int row, int64_t slots) {
  std::string bytes;
  for (const auto& [address, size] : cache_spans(row, slots)) {
    bytes.resize(bytes.size() + size);
    copy(bytes.data() + bytes.size() - size, address, size);
  }
  return bytes;
}

void Engine::write_cache(int row, int64_t slots, const std::string& bytes) {
  const char* next = bytes.data();
  for (const auto& [address, size] : cache_spans(row, slots)) {
    copy(address, next, size);
    next += size;
  }
}

}  // namespace tp
