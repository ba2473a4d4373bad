#include "engines/manifest.h"

#include <algorithm>
#include <cfloat>

#include "engines/contract.h"
#include "errors.h"

namespace tp {
namespace {

constexpr int64_t kMaxCount = 1 << 24;  // far above any model's, and safe to multiply
constexpr int64_t kMaxCodebooks = 128;  // a step has 256 random numbers, two for each

int64_t count(const Json& field) { return field.integer(1, kMaxCount); }

int64_t index_or_zero(const Json& field, int64_t most) {
  return field.is_null() ? 0 : field.integer(0, most);
}

// The place of the field's text among `choices`.
int one_of(const Json& field, const Names& choices) {
  const auto found = std::find(choices.begin(), choices.end(), field.text());
  if (found == choices.end()) throw Malformed{field.name(), " cannot be '", field.text(), "'"};
  return static_cast<int>(found - choices.begin());
}

Names names_or(const Json& field, Names fallback) {
  if (field.is_null()) return fallback;
  Names names;
  for (const Json& item : field.items()) names.push_back(item.text());
  if (names.empty() && !fallback.empty()) throw Malformed{field.name(), " is empty"};
  return names;
}

TensorSpec read_tensor(const Json& fields) {
  TensorSpec spec{fields["name"].text(),
                  DType(one_of(fields["dtype"], {"float32", "float16", "bfloat16", "int32"})),
                  {},
                  Role(one_of(fields["role"], {"host", "link", "state", "cache"})),
                  fields["feeds"].text_or("")};
  for (const Json& axis : fields["shape"].items()) {
    if (spec.shape.empty()) {
      spec.shape.push_back(one_of(axis, {"batch", "pages"}) ? kPages : 1);
    } else {
      spec.shape.push_back(axis.is("length") ? kLength : axis.is("span") ? kSpan : count(axis));
    }
  }
  return spec;
}

std::array<int64_t, 3> read_sizes(const Json& field) {
  if (field.is_null()) return {1, 1, 1};
  const auto sizes = field.items();
  if (sizes.size() != 3) throw Malformed{"a profile's ", field.name(), " is not three numbers"};
  return {count(sizes[0]), count(sizes[1]), count(sizes[2])};
}

GraphSpec read_graph(const Json& fields) {
  const Json repeats = fields["repeats"], profiles = fields["profiles"];
  GraphSpec graph{fields["file"].text(),
                  {},
                  {},
                  1,
                  {},
                  fields["tf32"].flag(false),
                  fields["unfused_file"].text_or("")};
  if (!repeats.is_null()) graph.repeats = repeats.integer(1, kMaxCodebooks);
  for (const Json& tensor : fields["inputs"].items()) graph.inputs.push_back(read_tensor(tensor));
  for (const Json& tensor : fields["outputs"].items()) graph.outputs.push_back(read_tensor(tensor));
  for (const Json& profile : profiles.is_null() ? std::vector<Json>() : profiles.items()) {
    graph.profiles.push_back({read_sizes(profile["batch"]), read_sizes(profile["length"]), {}, {}});
    if (!profile["pages"].is_null()) graph.profiles.back().pages = read_sizes(profile["pages"]);
    if (!profile["span"].is_null()) graph.profiles.back().span = read_sizes(profile["span"]);
  }
  return graph;
}

Limits read_limits(const Json& fields) {
  // Each piece of a prefill repeats a token, so pieces of one would never end.
  return {count(fields["max_batch"]), count(fields["context"]),
          fields["max_prefill"].integer(2, kMaxCount), count(fields["max_chunk"]),
          count(fields["max_top_k"])};
}

std::optional<Paging> read_paging(const Json& fields, int64_t context) {
  if (fields.is_null()) return std::nullopt;
  const Paging paging{count(fields["page_slots"]), count(fields["pages"])};
  if (paging.pages < paging.pages_for(context)) throw Malformed{"its pages do not hold a context"};
  return paging;
}

AudioFormat read_audio(const Json& fields, int64_t context) {
  AudioFormat audio{count(fields["sample_rate"]),
                    count(fields["frame_samples"]),
                    index_or_zero(fields["delay_samples"], kMaxCount),
                    index_or_zero(fields["lookahead_frames"], context),
                    {},
                    {}};
  for (const Json& item : fields["code_counts"].items()) audio.code_counts.push_back(count(item));
  for (const Json& item : fields["code_delays"].items()) {
    audio.code_delays.push_back(item.integer(0, context));
  }
  if (audio.code_counts.empty() || audio.codebooks() > kMaxCodebooks ||
      audio.code_counts.size() != audio.code_delays.size()) {
    throw Malformed{"code_counts and code_delays must list the same 1 to ", kMaxCodebooks,
                    " codebooks"};
  }
  return audio;
}

Filters read_filters(const Json& fields) {
  return {fields["temperature"].number(0, FLT_MAX), fields["top_k"].integer(0, kMaxCount),
          fields["top_p"].number(DBL_MIN, 1)};
}

SamplingDefaults read_sampling(const Json& fields) {
  const Json predictor = fields["predictor"], penalty = fields["repetition_penalty"];
  SamplingDefaults defaults{read_filters(fields["talker"]), std::nullopt, 1};
  if (!predictor.is_null()) defaults.predictor = read_filters(predictor);
  if (!penalty.is_null()) defaults.repetition_penalty = penalty.number(DBL_MIN, FLT_MAX);
  return defaults;
}

Voices read_voices(const Json& fields) {
  Voices voices{names_or(fields["speakers"], {}),       names_or(fields["languages"], {"auto"}),
                names_or(fields["layouts"], {"whole"}), fields["default_speaker"].text_or(""),
                fields["instructions"].flag(false),     {}};
  if (!voices.default_speaker.empty()) one_of(fields["default_speaker"], voices.speakers);
  if (const Json demo = fields["test_voice"]; !demo.is_null())
    voices.demo = {names_or(demo["words"], {}), count(demo["max_words"])};
  return voices;
}

std::optional<Cloning> read_cloning(const Json& fields) {
  if (fields.is_null()) return std::nullopt;
  Cloning cloning{fields["encoder"]["file"].text(), count(fields["sample_rate"]),
                  fields["max_samples"].integer(1, INT32_MAX), false};
  for (const Json& output : fields["encoder"]["outputs"].items()) {
    cloning.speaker_vector |= output["name"].is("speaker");
  }
  return cloning;
}

// A name inside the bundle's folder, never a path out of it.
bool is_file_name(const std::string& name) {
  const auto allowed = [](char c) { return c && c != '/' && c != '\\' && c != ':'; };
  return !name.empty() && name[0] != '.' && std::all_of(name.begin(), name.end(), allowed);
}

}  // namespace

Shape TensorSpec::sized(Extent extent) const {
  Shape sizes = shape;
  if (!sizes.empty() && sizes[0] != kPages) sizes[0] = extent.batch;
  std::replace(sizes.begin(), sizes.end(), kLength, extent.length);
  std::replace(sizes.begin(), sizes.end(), kPages, extent.pages);
  std::replace(sizes.begin(), sizes.end(), kSpan, extent.span);
  return sizes;
}

Extent Manifest::extent_for(int64_t length, int64_t slots, int64_t batch) const {
  Extent extent = length;
  extent.batch = batch;
  if (!paging) return extent;
  const auto power_from = [](int64_t power, int64_t least) {
    while (power < least) power *= 2;
    return power;
  };
  int64_t needed = paging->pages_for(slots);
  if (graphs.at("talker").find("page_table")->shape[1] == kSpan) {  // from format 4 on
    needed = extent.span = std::min(power_from(8, needed), pages_per_row());
  }
  if (batch > 1) needed = batch * pages_per_row();
  const int64_t power = power_from(16, needed);
  const int64_t step = std::min(power, std::max<int64_t>(power / 8, 64));
  extent.pages = std::min((needed + step - 1) / step * step, paging->pages);
  return extent;
}

std::vector<TensorSpec> GraphSpec::tensors() const {
  std::vector<TensorSpec> all = inputs;
  append(all, outputs);
  return all;
}

const TensorSpec* GraphSpec::find(const std::string& name) const {
  for (const auto* specs : {&inputs, &outputs}) {
    for (const TensorSpec& spec : *specs) {
      if (spec.name == name) return &spec;
    }
  }
  return nullptr;
}

int64_t AudioFormat::lead_steps() const {
  return *std::max_element(code_delays.begin(), code_delays.end());
}

Manifest::Manifest(const Json& fields)
    : family(fields["family"].text()),
      fingerprint(fields["fingerprint"].text()),
      source_name(fields["source"]["name"].text()),
      target(fields["target"].text()),
      precision(fields["precision"].text()),
      structure_sha256(fields["structure_sha256"].text()),
      tokenizer_file(fields["text"]["tokenizer"].text()),
      table_file(fields["text"]["table"].text()),
      packed_tokenizer_file(fields["text"]["packed_tokenizer"].text_or("")),
      self_check_file(fields["self_check"].text_or("")),
      kernels(fields["kernels"].is_null() ? 0 : fields["kernels"].integer(0, INT64_MAX)),
      limits(read_limits(fields["limits"])),
      paging(read_paging(fields["gpu"], limits.context)),
      audio(read_audio(fields["audio"], limits.context)),
      sampling(read_sampling(fields["sampling"])),
      voices(read_voices(fields["voices"])),
      cloning(read_cloning(fields["cloning"])),
      prompt(fields["prompt"]) {
  one_of(fields["target"], {"cpu", "cuda", "tensorrt"});
  if (paging && target == "cpu") throw Malformed{"a CPU has no paged cache"};
  if (!fields["tags"].is_null()) {
    for (const Json& tag : fields["tags"].fields()) {
      if (tag.name().empty()) throw Malformed{"a tag has no spelling"};
      Ints& tokens = tags[tag.name()];
      for (const Json& token : tag.items()) tokens.push_back(token.integer(0, INT32_MAX));
    }
  }
  for (const Json& file : fields["files"].fields()) {
    if (!is_file_name(file.name())) throw Malformed{"'", file.name(), "' is not a file's name"};
    files[file.name()] = {file["size"].integer(0, int64_t{1} << 48), file["sha256"].text(),
                          file["samples_sha256"].text()};
  }
  Names needed = {tokenizer_file, table_file};
  for (const Json& optional :
       {fields["self_check"], fields["text"]["bridge"], fields["text"]["packed_tokenizer"],
        fields["cloning"]["encoder"]["file"]}) {
    if (!optional.is_null()) needed.push_back(optional.text());
  }
  for (const Json& graph : fields["graphs"].fields()) {
    const GraphSpec& spec = graphs[graph.name()] = read_graph(graph);
    append(needed, {spec.file, spec.unfused_file.empty() ? spec.file : spec.unfused_file});
  }
  for (const std::string& name : needed) {
    if (!files.count(name)) throw Malformed{"it does not list ", name};
  }
  check_contract(*this);
}

Names Manifest::frame_graphs() const {
  return graphs.count("predictor") ? Names{"talker", "predictor"} : Names{"talker"};
}

}  // namespace tp
