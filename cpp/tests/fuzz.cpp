// Seeded mutations of a real file, given straight to its parser, past the bundle's checksums. Any
// exception but the parsers' own ends the program.
#include <algorithm>
#include <random>

#include "probe.h"
#include "runtime/text/unicode.h"

namespace probe {
namespace {

constexpr const char* kValues[] = {"0",
                                   "1",
                                   "-1",
                                   "3",
                                   "255",
                                   "65536",
                                   "2147483647",
                                   "4294967296",
                                   "9223372036854775807",
                                   "18446744073709551615",
                                   "1e400",
                                   "0.5",
                                   "null",
                                   "true",
                                   "[]",
                                   "{}",
                                   "\"\"",
                                   "\"length\"",
                                   "\"\\u0000\""};

// The span of a number or a quoted string at or after `place`, which may be empty.
std::pair<size_t, size_t> value_near(const std::string& bytes, size_t place) {
  const size_t start = std::min(bytes.find_first_of(":,[(", place), bytes.size() - 1) + 1;
  const size_t end = std::min(bytes.find_first_of(":,[]{}()", start), bytes.size());
  return {start, end - start};
}

// `reach` keeps most changes in a file's header.
void mutate(std::string& bytes, size_t reach, std::mt19937& random) {
  if (bytes.empty()) return;
  const auto anywhere = [&] {
    return random() % (random() % 8 ? std::min(reach, bytes.size()) : bytes.size());
  };
  const size_t place = anywhere();
  const auto [start, size] = value_near(bytes, place);
  const auto [other, other_size] = value_near(bytes, anywhere());
  switch (random() % 10) {
    case 0:
      bytes[place] ^= 1 << random() % 8;
      break;
    case 1:
      bytes[place] = static_cast<char>(random());
      break;
    case 2:
      bytes.erase(place, random() % 2 ? random() % 16 : bytes.npos);
      break;
    case 3:
      bytes.insert(place, bytes.substr(other, random() % 64));
      break;
    case 4:
    case 5:
      bytes.replace(start, size, bytes.substr(other, other_size));
      break;
    case 6:  // keeps the length, and so a binary file's offsets
      if (size) bytes[start + random() % size] = "0123456789- "[random() % 12];
      break;
    default:
      bytes.replace(start, size, kValues[random() % std::size(kValues)]);
  }
}

std::string without_spaces(const std::string& text) {
  return tp::Pattern(R"(\s)").replace(text, "");
}

// Any fragments must give the segments of the whole text. Plain text must lose no character.
void check_splitting(const std::string& text, std::mt19937& random) {
  tp::SplitOptions options;
  const double longest = 5 + random() % 80;
  options.length = [=](std::string_view part) { return tp::count_characters(part) / longest; };
  options.streamed = random() % 2, options.by_sentence = random() % 2;
  options.plain = random() % 2, options.raw = random() % 8 == 0;
  options.tags = {{"*cough*", {1}}, {"[laugh]", {2}}};
  options.warn = [](const std::string&) {};
  std::vector<std::optional<std::string>> fragments = {""};
  for (size_t done = 0; done < text.size(); done += fragments.back()->size())
    fragments.push_back(text.substr(done, 1 + random() % 9));
  const auto joined = [&](const std::vector<tp::TextSegment>& parts) {
    std::string all;
    for (const auto& part : parts)
      all += part.text + (part.pause ? tp::join({"\n", *part.pause}) : "");
    return all;
  };
  const auto whole = split_text({text}, options);
  std::string said;
  for (const auto& segment : whole) said += segment.text;
  const bool lost =
      options.plain && without_spaces(tp::clean(said)) != without_spaces(tp::clean(text));
  if (lost || joined(whole) != joined(split_text(fragments, options)))
    throw std::logic_error(
        tp::join({lost ? "Lost: " : "Differs: ", tp::Json::quote(text), " ", longest, " ",
                  options.streamed, options.by_sentence, options.plain, options.raw}));
}

void parse(const std::string& kind, const std::string& bytes, const tp::Manifest& manifest,
           const tp::Tokenizer& tokenizer, std::mt19937& random) {
  if (kind == "manifest") {
    const tp::Manifest parsed(Json::parse(bytes));
    tp::lay_out_qwen3_tts(
        {"Hi.", parsed.voices.default_speaker, "auto", "", "whole", nullptr, true, true, {}},
        {parsed, tokenizer});
  } else if (kind == "tokenizer") {
    tp::Tokenizer(Json::parse(bytes)).encode("Hello there,\n\n  wörld 123 你好!");
  } else if (kind == "voice") {
    tp::parse_voice(bytes, "The voice", manifest);
  } else if (kind == "npz") {
    for (const auto& array : tp::parse_npz(bytes)) {
      array.second.dtype == tp::DType::kInt32 ? array.second.ints().size()
                                              : array.second.floats().size();
    }
  } else {
    const std::string text = tp::check_text(bytes, "text", 2000);
    check_splitting(text, random);
    tp::kBudgetPace.seconds(text);
    tokenizer.encode(tp::fold_case(tp::strip(text)));
  }
}

}  // namespace

std::string fuzz(const Json& job) {
  const tp::Bundle bundle(job["bundle"].text());
  const tp::Tokenizer tokenizer(Json::parse(tp::File(bundle.path("tokenizer.json")).read_all()));
  const std::string original = tp::File(job["file"].text()).read_all();
  std::mt19937 random(job["seed"].integer(0, INT32_MAX));
  int accepted = 0, refused = 0;
  for (int64_t round = job["rounds"].integer(0, INT32_MAX); round > 0; --round) {
    std::string bytes = original;
    for (int changes = 1 + random() % 4 / 3; changes > 0; --changes)
      mutate(bytes, job["reach"].integer(1, INT32_MAX), random);
    try {
      parse(job["kind"].text(), bytes, bundle.manifest, tokenizer, random);
      ++accepted;
    } catch (const tp::Malformed&) {
      ++refused;
    } catch (const tp::Unsupported&) {
      ++refused;
    } catch (const tp::Error&) {
      ++refused;
    }
  }
  return tp::join({"\"accepted\": ", accepted, ", \"refused\": ", refused});
}

}  // namespace probe
