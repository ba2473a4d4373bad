#include "formats/json.h"

#include <nlohmann/json.hpp>

#include "errors.h"

namespace tp {
namespace {

constexpr int kMaxDepth = 64;  // copying and printing a value recurse

const nlohmann::json& node(const std::shared_ptr<const void>& value) {
  static const nlohmann::json missing;
  return value ? *static_cast<const nlohmann::json*>(value.get()) : missing;
}

void check_depth(std::string_view text) {
  int64_t depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += (c == '[' || c == '{') - (c == ']' || c == '}');
    if (depth > kMaxDepth) throw Malformed{"it is nested more than ", kMaxDepth, " deep"};
  }
}

}  // namespace

Json::Json(std::shared_ptr<const void> value, std::string name)
    : value_(std::move(value)), name_(std::move(name)) {}

Json Json::parse(std::string_view text) {
  check_depth(text);
  auto root = std::make_shared<nlohmann::json>(
      nlohmann::json::parse(text.data(), text.data() + text.size(), nullptr, false));
  if (root->is_discarded()) throw Malformed{"it is not JSON in UTF-8"};
  return {std::move(root), "the top level"};
}

std::string Json::quote(const std::string& text) { return nlohmann::json(text).dump(); }

bool Json::is_null() const { return node(value_).is_null(); }

bool Json::is_text() const { return node(value_).is_string(); }

Json Json::operator[](const std::string& key) const {
  const auto& object = node(value_);
  if (!object.is_object() && !object.is_null()) refuse("an object");
  const auto found = object.find(key);
  if (found == object.end()) return {nullptr, key};
  return {{value_, &*found}, key};
}

std::vector<Json> Json::fields() const {
  if (!node(value_).is_object()) refuse("an object");
  std::vector<Json> all;
  for (const auto& [key, field] : node(value_).get_ref<const nlohmann::json::object_t&>()) {
    all.push_back({{value_, &field}, key});
  }
  return all;
}

std::vector<Json> Json::items() const {
  if (!node(value_).is_array()) refuse("a list");
  std::vector<Json> all;
  for (const auto& item : node(value_)) all.push_back({{value_, &item}, name_});
  return all;
}

const std::string& Json::text() const {
  if (!is_text()) refuse("a string");
  return node(value_).get_ref<const std::string&>();
}

bool Json::flag(bool fallback) const {
  if (is_null()) return fallback;
  if (!node(value_).is_boolean()) refuse("true or false");
  return node(value_).get<bool>();
}

int64_t Json::integer(int64_t least, int64_t most) const {
  const auto& value = node(value_);
  const bool fits = value.is_number_unsigned() ? value.get<uint64_t>() <= uint64_t{INT64_MAX}
                                               : value.is_number_integer();
  if (!fits || value.get<int64_t>() < least || value.get<int64_t>() > most) {
    refuse(join({"a whole number from ", least, " to ", most}));
  }
  return value.get<int64_t>();
}

double Json::number(double least, double most) const {
  const auto& value = node(value_);
  if (!value.is_number() || value.get<double>() < least || value.get<double>() > most) {
    refuse(join({"a number from ", least, " to ", most}));
  }
  return value.get<double>();
}

std::string Json::canonical(const std::vector<std::string>& left_out) const {
  if (!node(value_).is_object()) refuse("an object");
  nlohmann::json kept = node(value_);
  for (const std::string& key : left_out) kept.erase(key);
  return kept.dump(-1, ' ', true);
}

void Json::refuse(const std::string& wanted) const {
  const std::string found = value_ ? node(value_).dump(-1, ' ', true).substr(0, 40) : "missing";
  throw Malformed{name_, " is ", found, ", but must be ", wanted};
}

}  // namespace tp
