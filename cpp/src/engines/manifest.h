// What speaking needs of manifest.json; docs/formats.md explains the fields. A Manifest has been
// checked: its numbers are in range, and agree with its tensors' shapes.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "formats/arrays.h"
#include "formats/json.h"

namespace tp {

using Names = std::vector<std::string>;

constexpr int64_t kLength = -1, kPages = -2, kSpan = -3;  // the axes that vary from call to call

// Their sizes in one call.
struct Extent {
  Extent(int64_t tokens, int64_t bound = 1, int64_t attended = 1)
      : length(tokens), pages(bound), span(attended) {}
  int64_t length, pages, span, batch = 1;
};

enum class Role { kHost, kLink, kState, kCache };

struct TensorSpec {
  std::string name;
  DType dtype;
  Shape shape;  // with a batch of 1
  Role role;
  std::string feeds;  // outputs only: the input, of another name, that this one becomes

  // Tensors with the same buffer name share memory, in one graph or across graphs.
  const std::string& buffer() const { return feeds.empty() ? name : feeds; }
  bool per_row() const { return role == Role::kState || role == Role::kCache; }
  Shape sized(Extent extent) const;
  int64_t bytes(Extent extent) const { return byte_count(dtype, sized(extent)); }
};

// The sizes that one set of TensorRT kernels serves: least, tuned for, and most.
struct Profile {
  std::array<int64_t, 3> batch, length;
  std::optional<std::array<int64_t, 3>> pages, span;
};

struct GraphSpec {
  std::string file;
  std::vector<TensorSpec> inputs, outputs;
  int64_t repeats;  // launches in one call
  std::vector<Profile> profiles;
  bool tf32 = false;
  std::string unfused_file;  // or empty

  bool has_fallback() const { return tf32 || !unfused_file.empty(); }
  std::vector<TensorSpec> tensors() const;
  const TensorSpec* find(const std::string& name) const;  // or null
};

struct Limits {
  int64_t max_batch, context, max_prefill, max_chunk, max_top_k;

  int64_t longest_call(const std::string& graph) const {
    return graph == "codec" ? max_chunk : max_prefill;
  }
};

// A GPU's KV cache.
struct Paging {
  int64_t page_slots, pages;

  int64_t pages_for(int64_t slots) const { return (slots + page_slots - 1) / page_slots; }
};

struct AudioFormat {
  int64_t sample_rate, frame_samples, delay_samples, lookahead_frames;
  Ints code_counts, code_delays;

  int64_t codebooks() const { return code_counts.size(); }
  int64_t lead_steps() const;  // before the one that completes the first frame
  double frame_seconds() const { return static_cast<double>(frame_samples) / sample_rate; }
};

struct Filters {
  double temperature;
  int64_t top_k;
  double top_p;
};

struct SamplingDefaults {
  Filters talker;
  std::optional<Filters> predictor;  // none: whatever the talker's are in a request
  double repetition_penalty;
};

// A model that was trained on short runs of a few words.
struct DemoVoice {
  Names words;
  int64_t max_words;
};

struct Voices {
  Names speakers, languages, layouts;  // the first language and layout are the defaults
  std::string default_speaker;         // or empty
  bool instructions;
  std::optional<DemoVoice> demo;
};

// What turns a clip into a voice.
struct Cloning {
  std::string encoder_file;
  int64_t sample_rate, max_samples;
  bool speaker_vector;  // such a model needs a voice, but no transcript
};

struct FileRecord {
  int64_t size;
  std::string sha256, samples_sha256;
};

struct Manifest {
  explicit Manifest(const Json& fields);  // throws Malformed

  // The graphs that one step runs, in order.
  Names frame_graphs() const;
  // Of a talker's call whose longest row then holds `slots`, within engines/gpu/profiles.py's.
  Extent extent_for(int64_t length, int64_t slots, int64_t batch = 1) const;
  // Each row has so many pages of its own, one after the other.
  int64_t pages_per_row() const { return paging ? paging->pages_for(limits.context) : 1; }
  int64_t width() const { return graphs.at("talker").find("embeds")->shape.back(); }

  std::string family, fingerprint, source_name, target, precision, structure_sha256;
  std::string tokenizer_file, table_file;
  std::string packed_tokenizer_file, self_check_file;  // may be empty
  int64_t kernels;  // the revision of the kernels that its graphs use, or 0 for none
  Limits limits;
  std::optional<Paging> paging;
  AudioFormat audio;
  SamplingDefaults sampling;
  Voices voices;
  std::optional<Cloning> cloning;
  std::map<std::string, Ints> tags;  // the text tokens that each spelling stands for
  Json prompt;                       // read by the family's prompt builder
  std::map<std::string, GraphSpec> graphs;
  std::map<std::string, FileRecord> files;
};

}  // namespace tp
