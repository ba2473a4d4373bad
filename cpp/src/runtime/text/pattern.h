// A regular expression over valid UTF-8, with Unicode's character classes.
#pragma once

#include <memory>
#include <string_view>
#include <vector>

namespace tp {

class Pattern {
 public:
  explicit Pattern(std::string_view expression);  // throws Malformed

  bool occurs_in(std::string_view text) const;
  // Adds the matches and the stretches between them to `pieces`, in order, but for empty ones.
  void split(std::string_view text, std::vector<std::string_view>& pieces) const;

 private:
  bool find(std::string_view text, size_t from, unsigned options, std::string_view& match) const;

  std::shared_ptr<void> code_;
};

}  // namespace tp
