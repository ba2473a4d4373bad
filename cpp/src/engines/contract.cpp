#include "engines/contract.h"

#include <algorithm>

#include "errors.h"

namespace tp {
namespace {

constexpr int64_t kAnySize = 0;

enum Use { kInput, kOptionalInput, kOutput };

// A tensor that the host writes or reads.
struct HostTensor {
  std::string name;
  Use use;
  DType dtype;
  Shape shape;
};

std::vector<HostTensor> host_tensors(const std::string& graph, const Manifest& manifest) {
  const AudioFormat& audio = manifest.audio;
  const int64_t books = audio.codebooks();
  const DType floats = DType::kFloat32, ints = DType::kInt32;
  if (graph == "talker") {
    std::vector<HostTensor> tensors = {{"embeds", kInput, floats, {1, kLength, kAnySize}},
                                       {"codes", kInput, ints, {1, kLength, books}},
                                       {"position", kInput, ints, {1}},
                                       {"talker_filters", kInput, floats, {1, 3}},
                                       {"uniform", kInput, floats, {1, books}},
                                       {"forced", kInput, ints, {1, books}},
                                       {"shift", kOptionalInput, floats, {1, kLength, 3}},
                                       {"active", kOptionalInput, ints, {1}},
                                       {"penalty", kOptionalInput, floats, {1, 1}},
                                       {"step", kOptionalInput, ints, {1}},
                                       {"recent", kOptionalInput, ints, {1, kAnySize, books}},
                                       {"redraw", kOptionalInput, floats, {1, books}},
                                       {"frame", kOutput, ints, {1, books}},
                                       {"talker_status", kOutput, ints, {1}}};
    if (const auto& paging = manifest.paging) {
      const TensorSpec* table = manifest.graphs.at(graph).find("page_table");
      const bool spans = table && table->shape == Shape{1, kSpan};
      append(tensors, {{"padding", kInput, ints, {1}},
                       {"page_table",
                        kInput,
                        ints,
                        {1, spans ? kSpan : paging->pages_for(manifest.limits.context)}},
                       {"page_rows", kInput, ints, {kPages}},
                       {"page_starts", kInput, ints, {kPages}}});
    }
    return tensors;
  }
  if (graph == "predictor") {
    return {{"frame", kInput, ints, {1, books}},
            {"predictor_filters", kInput, floats, {1, 3}},
            {"uniform", kInput, floats, {1, books}},
            {"forced", kInput, ints, {1, books}},
            {"predictor_status", kOutput, ints, {1}}};
  }
  if (graph == "codec") {
    return {{"frames", kInput, ints, {1, kLength, books}},
            {"start", kInput, ints, {1}},
            {"count", kInput, ints, {1}},
            {"end", kOptionalInput, ints, {1}},
            {"audio", kOutput, floats, {1, kLength, audio.frame_samples}}};
  }
  throw Malformed{"it has the unknown graph ", graph};
}

bool is_input(const GraphSpec& graph, const std::string& name) {
  const auto named = [&](const TensorSpec& spec) { return spec.name == name; };
  return std::any_of(graph.inputs.begin(), graph.inputs.end(), named);
}

bool fits(const GraphSpec& graph, const TensorSpec& spec, const HostTensor& wanted) {
  const auto same = [](int64_t a, int64_t b) { return b == kAnySize ? a > 0 : a == b; };
  return spec.role == Role::kHost && spec.dtype == wanted.dtype && spec.feeds.empty() &&
         is_input(graph, spec.name) == (wanted.use != kOutput) &&
         std::equal(spec.shape.begin(), spec.shape.end(), wanted.shape.begin(), wanted.shape.end(),
                    same);
}

void check_host_tensors(const std::string& name, const GraphSpec& graph, const Manifest& manifest) {
  const std::vector<HostTensor> known = host_tensors(name, manifest);
  for (const HostTensor& wanted : known) {
    const TensorSpec* spec = graph.find(wanted.name);
    if (spec ? !fits(graph, *spec, wanted) : wanted.use != kOptionalInput) {
      throw Malformed{"the ", name, "'s ", wanted.name, " is missing or does not fit the model"};
    }
  }
  for (const TensorSpec& spec : graph.inputs) {
    const auto named = [&](const HostTensor& tensor) { return tensor.name == spec.name; };
    if (spec.role == Role::kHost && std::none_of(known.begin(), known.end(), named)) {
      throw Malformed{"the ", name, " has the unknown input ", spec.name};
    }
  }
}

void check_buffer(const GraphSpec& graph, const TensorSpec& spec, const Manifest& manifest) {
  const Shape& shape = spec.shape;
  const int64_t context = manifest.limits.context;
  if (spec.per_row() && spec.sized({0, kPages, 0}) != shape)
    throw Malformed{spec.name, " cannot vary in length"};
  if (!spec.feeds.empty() && (is_input(graph, spec.name) || !is_input(graph, spec.feeds))) {
    throw Malformed{spec.name, " cannot feed ", spec.feeds};
  }
  // Attention writes its cache [batch, heads, slots, size] at `position`, and may not check that.
  const auto& paging = manifest.paging;
  if (spec.role == Role::kCache &&
      (shape.size() != 4 || (paging ? shape[0] != kPages || shape[2] != paging->page_slots
                                    : shape[0] != 1 || shape[2] < context))) {
    throw Malformed{spec.name, " does not hold a context of ", context};
  }
}

}  // namespace

void check_contract(const Manifest& manifest) {
  if (!manifest.graphs.count("talker") || !manifest.graphs.count("codec")) {
    throw Malformed{"it lacks the talker or the codec"};
  }
  const Limits& limits = manifest.limits;
  std::map<std::string, TensorSpec> first_seen;
  for (const auto& [name, graph] : manifest.graphs) {
    check_host_tensors(name, graph, manifest);
    for (const TensorSpec& spec : graph.tensors()) {
      check_buffer(graph, spec, manifest);
      const int64_t pages = manifest.paging ? manifest.paging->pages : 1;
      spec.bytes({limits.longest_call(name), pages, pages});  // refuses an impossible size
      for (const std::string& buffer : {spec.name, spec.buffer()}) {
        const TensorSpec& first = first_seen.emplace(buffer, spec).first->second;
        if (first.dtype != spec.dtype || first.shape != spec.shape || first.role != spec.role) {
          throw Malformed{"the tensors that share ", buffer, " differ"};
        }
      }
    }
  }
  for (const std::string& name : manifest.frame_graphs()) {
    const TensorSpec* logits = manifest.graphs.at(name).find(name + "_logits");
    if (!logits || logits->dtype != DType::kFloat32 || logits->shape.size() != 3) {
      throw Malformed{"the ", name, " has no logits"};
    }
  }
}

}  // namespace tp
