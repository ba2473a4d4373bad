#include "runtime/text/tokenizer.h"

#include <algorithm>
#include <queue>

#include "errors.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

// What ByteLevel's `use_regex` stands for.
constexpr char kByteLevelSplit[] =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// The vocabulary spells a printable byte as that character, and the others from U+0100 on.
std::string spell(std::string_view bytes) {
  std::string symbols;
  for (const unsigned char byte : bytes) {
    int c = byte;
    if (byte <= ' ') c = 256 + byte;
    if (byte >= 127 && byte <= 160) c = 256 + 33 + byte - 127;
    if (byte == 173) c = 256 + 67;
    if (c >= 128) symbols += static_cast<char>(0xc0 | c >> 6);
    symbols += static_cast<char>(c >= 128 ? 0x80 | (c & 63) : c);
  }
  return symbols;
}

uint64_t pair_key(int32_t left, int32_t right) { return static_cast<uint64_t>(left) << 32 | right; }

void require(bool supported, const std::string& feature) {
  if (!supported) throw Unsupported{feature};
}

std::vector<Json> steps_of(const Json& fields, const char* list) {
  if (fields.is_null()) return {};
  return fields["type"].is("Sequence") ? fields[list].items() : std::vector<Json>{fields};
}

// A merge is two strings, or in older files one with a space.
std::pair<std::string, std::string> parts_of(const Json& merge) {
  if (merge.is_text()) {
    const size_t space = merge.text().find(' ');
    if (space != std::string::npos)
      return {merge.text().substr(0, space), merge.text().substr(space + 1)};
  } else if (const auto parts = merge.items(); parts.size() == 2) {
    return {parts[0].text(), parts[1].text()};
  }
  throw Malformed{"a merge is not a pair"};
}

}  // namespace

Tokenizer::Tokenizer(const Json& definition) {
  for (const char* name : {"post_processor", "truncation", "padding", "piece_normalizer"}) {
    require(definition[name].is_null(), name);
  }
  const Json added = definition["added_tokens"];
  require(added.is_null() || added.items().empty(), added.name());
  read_normalizer(definition["normalizer"]);
  read_pre_tokenizer(definition["pre_tokenizer"]);
  read_model(definition["model"]);
}

Tokenizer::Tokenizer(const Safetensors& packed)
    : Tokenizer(Json::parse(packed.metadata["definition"].text())) {
  const auto merges = packed.arrays.find("merges");
  if (merges == packed.arrays.end()) throw Malformed{"it has no merges"};
  const Ints rows = merges->second.ints();  // left, right, rank, result
  if (rows.size() % 4 || std::any_of(rows.begin(), rows.end(), [](int32_t n) { return n < 0; }))
    throw Malformed{"a merge is not three tokens and a rank"};
  merges_.reserve(rows.size() / 4);
  for (size_t i = 0; i < rows.size(); i += 4)
    merges_[pair_key(rows[i], rows[i + 1])] = {rows[i + 2], rows[i + 3]};
}

void Tokenizer::read_normalizer(const Json& fields) {
  for (const Json& step : steps_of(fields, "normalizers")) {
    require(step["type"].is("NFC"), "the normalizer " + step["type"].text());
    nfc_ = true;
  }
}

void Tokenizer::read_pre_tokenizer(const Json& fields) {
  std::vector<Json> steps = steps_of(fields, "pretokenizers");
  require(!steps.empty() && steps.back()["type"].is("ByteLevel"),
          "a pre_tokenizer that does not end in ByteLevel");
  const Json byte_level = steps.back();
  steps.pop_back();
  for (const Json& step : steps) {
    require(step["type"].is("Split"), "the pre_tokenizer " + step["type"].text());
    require(step["behavior"].is("Isolated") && !step["invert"].flag(false) &&
                step["pattern"]["Regex"].is_text(),
            "a Split other than one that isolates a Regex");
    splits_.emplace_back(step["pattern"]["Regex"].text());
    require(!splits_.back().occurs_in(""), "a Split that matches empty text");
  }
  require(!byte_level["add_prefix_space"].flag(true), "add_prefix_space");
  if (byte_level["use_regex"].flag(true)) splits_.emplace_back(kByteLevelSplit);
}

void Tokenizer::read_model(const Json& fields) {
  require(fields["type"].is("BPE"), "a model other than BPE");
  require(fields["dropout"].is_null() || fields["dropout"].number(0, 1) == 0, "dropout");
  for (const char* name : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    require(fields[name].text_or("").empty(), name);
  }
  std::unordered_map<std::string, int32_t> vocabulary;
  for (const Json& token : fields["vocab"].fields())
    vocabulary[token.name()] = token.integer(0, INT32_MAX);
  // With a token for every byte, the settings for unknown text never come into play.
  for (int byte = 0; byte < 256; ++byte) {
    const auto found = vocabulary.find(spell(std::string(1, static_cast<char>(byte))));
    require(found != vocabulary.end(), "a vocabulary that lacks some bytes");
    byte_tokens_[byte] = found->second;
  }
  const auto token = [&](const std::string& spelling) {
    const auto found = vocabulary.find(spelling);
    if (found == vocabulary.end())
      throw Malformed{"a merge has a token that is not in the vocabulary"};
    return found->second;
  };
  int32_t rank = 0;
  for (const Json& merge : fields["merges"].items()) {
    const auto [left, right] = parts_of(merge);
    merges_[pair_key(token(left), token(right))] = {rank++, token(left + right)};
  }
  if (fields["ignore_merges"].flag(false)) whole_words_ = std::move(vocabulary);
}

// The leftmost tag wins, and then the longest. The stretches between tags are encoded apart.
Ints Tokenizer::encode(std::string_view text, const Tags& tags) const {
  Ints tokens;
  size_t done = 0;
  for (size_t place = 0; place < text.size();) {
    const auto* tag = tag_at(tags, text.substr(place));
    if (!tag) {
      ++place;
      continue;
    }
    encode_plain(text.substr(done, place - done), tokens);
    tokens.insert(tokens.end(), tag->second.begin(), tag->second.end());
    done = place += tag->first.size();
  }
  encode_plain(text.substr(done), tokens);
  return tokens;
}

void Tokenizer::encode_plain(std::string_view text, Ints& tokens) const {
  const std::string normal = nfc_ ? normalize_nfc(text) : std::string(text);
  std::vector<std::string_view> words;
  if (!normal.empty()) words.push_back(normal);
  for (const Pattern& pattern : splits_) {
    std::vector<std::string_view> finer;
    for (const std::string_view word : words) pattern.split(word, finer);
    words = std::move(finer);
  }
  for (const std::string_view word : words) encode_word(word, tokens);
}

const Tokenizer::Merge* Tokenizer::find_merge(int32_t left, int32_t right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

// Applies the merge of the lowest rank, leftmost first, until none is left.
void Tokenizer::encode_word(std::string_view word, Ints& tokens) const {
  if (const auto whole = whole_words_.find(spell(word)); whole != whole_words_.end()) {
    tokens.push_back(whole->second);
    return;
  }
  constexpr int32_t kMerged = -1;
  struct Symbol {
    int32_t token, previous, next;
  };
  const int32_t size = static_cast<int32_t>(word.size());
  std::vector<Symbol> symbols;
  for (int32_t i = 0; i < size; ++i) {
    symbols.push_back({byte_tokens_[static_cast<unsigned char>(word[i])], i - 1, i + 1});
  }
  const auto merge_at = [&](int32_t i) -> const Merge* {
    if (i < 0 || symbols[i].token == kMerged || symbols[i].next == size) return nullptr;
    return find_merge(symbols[i].token, symbols[symbols[i].next].token);
  };
  using Offer = std::pair<int32_t, int32_t>;  // a rank and a place
  std::priority_queue<Offer, std::vector<Offer>, std::greater<>> offers;
  const auto offer = [&](int32_t i) {
    if (const Merge* merge = merge_at(i)) offers.emplace(merge->rank, i);
  };
  for (int32_t i = 0; i < size; ++i) offer(i);
  while (!offers.empty()) {
    const auto [rank, i] = offers.top();
    offers.pop();
    const Merge* merge = merge_at(i);
    if (!merge || merge->rank != rank) continue;  // a neighbour has merged since
    Symbol& right = symbols[symbols[i].next];
    symbols[i] = {merge->token, symbols[i].previous, right.next};
    right.token = kMerged;
    if (right.next < size) symbols[right.next].previous = i;
    offer(symbols[i].previous);
    offer(i);
  }
  for (int32_t i = 0; i < size; i = symbols[i].next) tokens.push_back(symbols[i].token);
}

}  // namespace tp
