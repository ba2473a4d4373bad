// A JSON value whose accessors check types and ranges, and throw Malformed with the field's name.
// Only json.cpp includes the JSON library, which is slow to compile.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tp {

class Json {
 public:
  static Json parse(std::string_view text);
  static std::string quote(const std::string& text);  // of valid UTF-8, as a JSON string

  // The key that it was found under. An array's items have the array's.
  const std::string& name() const { return name_; }
  bool is_null() const;
  bool is_text() const;
  bool is(std::string_view text) const { return is_text() && this->text() == text; }

  // A missing field is null, as is any field of null.
  Json operator[](const std::string& key) const;
  std::vector<Json> fields() const;  // sorted by name
  std::vector<Json> items() const;

  const std::string& text() const;
  std::string text_or(const char* fallback) const { return is_null() ? fallback : text(); }
  bool flag(bool fallback) const;
  int64_t integer(int64_t least, int64_t most) const;
  double number(double least, double most) const;

  // This object but for some fields, in ASCII, with sorted keys and no spaces.
  std::string canonical(const std::vector<std::string>& left_out) const;

 private:
  Json(std::shared_ptr<const void> value, std::string name);
  [[noreturn]] void refuse(const std::string& wanted) const;

  std::shared_ptr<const void> value_;  // keeps the whole document alive
  std::string name_;
};

}  // namespace tp
