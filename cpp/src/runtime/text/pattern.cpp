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

bool Pattern::occurs_in(std::string_view text) const {
  std::string_view match;
  return find(text.empty() ? "" : text, 0, 0, match);
}

void Pattern::split(std::string_view text, std::vector<std::string_view>& pieces) const {
  size_t done = 0;
  for (std::string_view match; done < text.size() && find(text, done, PCRE2_NOTEMPTY, match);) {
    const size_t start = match.data() - text.data();
    if (start > done) pieces.push_back(text.substr(done, start - done));
    pieces.push_back(match);
    done = start + match.size();
  }
  if (done < text.size()) pieces.push_back(text.substr(done));
}

bool Pattern::find(std::string_view text, size_t from, unsigned options,
                   std::string_view& match) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> data(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  if (!data) throw std::bad_alloc();
  const int result =
      pcre2_match(static_cast<pcre2_code*>(code_.get()), reinterpret_cast<PCRE2_SPTR>(text.data()),
                  text.size(), from, options | PCRE2_NO_UTF_CHECK, data.get(), nullptr);
  if (result == PCRE2_ERROR_NOMATCH) return false;
  if (result < 0)
    throw input_error({"The text cannot be split: ", pcre2_message(result), ". Shorten it."});
  const size_t* ends = pcre2_get_ovector_pointer(data.get());
  match = text.substr(ends[0], ends[1] - ends[0]);
  return true;
}

}  // namespace tp
