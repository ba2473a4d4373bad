// A regular expression over valid UTF-8, with Unicode's character classes. Places count bytes.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tp {

// It points into the text, and into its pattern.
class Match {
 public:
  explicit operator bool() const { return !ends_.empty(); }
  bool partial() const { return partial_; }  // more text must tell, and only its start is known

  size_t start(int group = 0) const { return ends_[2 * group]; }
  size_t end(int group = 0) const { return ends_[2 * group + 1]; }
  bool has(const char* name) const { return start(number(name)) != text_.npos; }
  // Empty if the group took no part.
  std::string_view operator[](int group) const;
  std::string_view operator[](const char* name) const { return (*this)[number(name)]; }

 private:
  friend class Pattern;

  int number(const char* name) const;

  std::string_view text_;
  std::vector<size_t> ends_;
  const void* code_ = nullptr;
  bool partial_ = false;
};

class Pattern {
 public:
  explicit Pattern(std::string_view expression);  // throws Malformed

  // With `open`, the text goes on, so a match that more of it could make or change is partial.
  Match search(std::string_view text, size_t from = 0, bool open = false) const;
  Match match(std::string_view text, size_t at = 0, bool open = false) const;
  bool matches_all(std::string_view text) const;
  bool occurs_in(std::string_view text) const { return static_cast<bool>(search(text)); }

  // These take no empty matches.
  Match next(std::string_view text, size_t from) const;
  std::vector<Match> find_all(std::string_view text) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  std::string replace(std::string_view text,
                      const std::function<std::string(const Match&)>& replacement) const;
  // Adds the matches and the stretches between them to `pieces`, in order, but for empty ones.
  void split(std::string_view text, std::vector<std::string_view>& pieces) const;

 private:
  Match find(std::string_view text, size_t from, unsigned options) const;

  std::shared_ptr<void> code_;
};

}  // namespace tp
