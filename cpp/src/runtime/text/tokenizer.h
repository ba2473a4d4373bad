// Byte-level BPE from a bundle's tokenizer, with the ids that the `tokenizers` library gives.
#pragma once

#include <array>
#include <unordered_map>

#include "formats/arrays.h"
#include "runtime/text/pattern.h"
#include "runtime/text/tags.h"

namespace tp {

// A valid tokenizer.json that asks for something which is not implemented here.
struct Unsupported {
  std::string feature;
};

class Tokenizer {
 public:
  explicit Tokenizer(const Json& definition);     // throws Malformed or Unsupported
  explicit Tokenizer(const Safetensors& packed);  // likewise, and much sooner

  Ints encode(std::string_view text, const Tags& tags = {}) const;  // valid UTF-8

 private:
  struct Merge {
    int32_t rank, token;
  };

  void read_normalizer(const Json& fields);
  void read_pre_tokenizer(const Json& fields);
  void read_model(const Json& fields);
  const Merge* find_merge(int32_t left, int32_t right) const;
  void encode_plain(std::string_view text, Ints& tokens) const;
  void encode_word(std::string_view word, Ints& tokens) const;

  bool nfc_ = false;
  std::vector<Pattern> splits_;
  std::array<int32_t, 256> byte_tokens_{};
  std::unordered_map<uint64_t, Merge> merges_;            // by both tokens
  std::unordered_map<std::string, int32_t> whole_words_;  // those that skip the merges
};

}  // namespace tp
