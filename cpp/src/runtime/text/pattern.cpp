#include "runtime/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "errors.h"

namespace tp {
namespace {

std::string pcre2_message(int code) {
  PCRE2_UCHAR message[256] = {};
  pcre2_get_error_message(code, message, sizeof message);
  return reinterpret_cast<const char*>(message);
}

// PCRE2's \s takes U+180E too, which Unicode and the `tokenizers` library do not.
std::string with_unicode_spaces(std::string_view expression) {
  std::string result;
  for (size_t i = 0; i < expression.size(); ++i) {
    const std::string_view item = expression.substr(i, expression[i] == '\\' ? 2 : 1);
    result += item == "\\s" ? "\\p{White_Space}" : item == "\\S" ? "\\P{White_Space}" : item;
    i += item.size() - 1;
  }
  return result;
}

}  // namespace

Pattern::Pattern(std::string_view expression) {
  const std::string source = with_unicode_spaces(expression);
  int error = 0;
  size_t place = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.c_str()), source.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_NEVER_BACKSLASH_C, &error, &place, nullptr);
  if (!code) throw Malformed{"a pattern does not compile: ", pcre2_message(error)};
  code_.reset(code, pcre2_code_free);
}

std::string_view Match::operator[](int group) const {
  return start(group) == text_.npos ? "" : text_.substr(start(group), end(group) - start(group));
}

int Match::number(const char* name) const {
  return pcre2_substring_number_from_name(static_cast<const pcre2_code*>(code_),
                                          reinterpret_cast<PCRE2_SPTR>(name));
}

Match Pattern::search(std::string_view text, size_t from, bool open) const {
  return find(text, from, open ? PCRE2_PARTIAL_HARD : 0);
}

Match Pattern::match(std::string_view text, size_t at, bool open) const {
  return find(text, at, PCRE2_ANCHORED | (open ? PCRE2_PARTIAL_HARD : 0));
}

bool Pattern::matches_all(std::string_view text) const {
  return static_cast<bool>(find(text, 0, PCRE2_ANCHORED | PCRE2_ENDANCHORED));
}

Match Pattern::next(std::string_view text, size_t from) const {
  return find(text, from, PCRE2_NOTEMPTY);
}

std::vector<Match> Pattern::find_all(std::string_view text) const {
  std::vector<Match> all;
  while (Match found = next(text, all.empty() ? 0 : all.back().end()))
    all.push_back(std::move(found));
  return all;
}

std::string Pattern::replace(std::string_view text, std::string_view replacement) const {
  return replace(text, [&](const Match&) { return std::string(replacement); });
}

std::string Pattern::replace(std::string_view text,
                             const std::function<std::string(const Match&)>& replacement) const {
  std::string result;
  size_t done = 0;
  while (const Match found = next(text, done)) {
    result.append(text.substr(done, found.start() - done)).append(replacement(found));
    done = found.end();
  }
  return result.append(text.substr(done));
}

void Pattern::split(std::string_view text, std::vector<std::string_view>& pieces) const {
  size_t done = 0;
  while (const Match found = next(text, done)) {
    if (found.start() > done) pieces.push_back(text.substr(done, found.start() - done));
    pieces.push_back(found[0]);
    done = found.end();
  }
  if (done < text.size()) pieces.push_back(text.substr(done));
}

Match Pattern::find(std::string_view text, size_t from, unsigned options) const {
  const auto* code = static_cast<const pcre2_code*>(code_.get());
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create_from_pattern(code, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const int result =
      pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data()), text.size(),
                  from, options | PCRE2_NO_UTF_CHECK, data.get(), nullptr);
  Match found;
  if (result == PCRE2_ERROR_NOMATCH) return found;
  found.text_ = text, found.code_ = code, found.partial_ = result == PCRE2_ERROR_PARTIAL;
  if (result < 0 && !found.partial_)
    throw input_error({"The text cannot be split: ", pcre2_message(result), ". Shorten it."});
  const size_t* ends = pcre2_get_ovector_pointer(data.get());
  found.ends_.assign(ends, ends + 2 * (found.partial_ ? 1 : result));
  found.ends_.resize(2 * pcre2_get_ovector_count(data.get()), text.npos);
  return found;
}

}  // namespace tp
