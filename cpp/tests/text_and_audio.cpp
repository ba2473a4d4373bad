// The splitter and the shaping of audio, with no model.
#include "probe.h"
#include "runtime/audio/pauses.h"
#include "runtime/audio/tempo.h"
#include "runtime/text/languages.h"
#include "runtime/text/unicode.h"

namespace probe {

std::vector<tp::TextSegment> split_text(const std::vector<std::optional<std::string>>& fragments,
                                        const tp::SplitOptions& options) {
  tp::Inbox inbox;
  tp::Splitter splitter(options, inbox);
  const bool live = fragments.size() > 1;
  for (const auto& fragment : fragments) {
    !live ? splitter.read_whole(*fragment) : fragment ? inbox.add_text(*fragment) : inbox.flush();
  }
  inbox.finish();
  std::vector<tp::TextSegment> parts;
  while (const auto part = splitter.next(live && options.streamed)) parts.push_back(*part);
  return parts;
}

std::string split(const Json& job) {
  tp::SplitOptions options;
  const double longest = job["longest"].number(1, 1e6);
  options.length = [=](std::string_view text) { return tp::count_characters(text) / longest; };
  options.language = tp::language_code(job["language"].text());
  options.streamed = job["streamed"].flag(false);
  options.by_sentence = job["by_sentence"].flag(false);
  options.plain = job["plain"].flag(false);
  options.warn = [](const std::string&) {};
  for (const Json& tag : job["tags"].items()) options.tags[tag.text()] = {1};
  std::vector<std::optional<std::string>> fragments;
  for (const Json& each : job["fragments"].items())
    fragments.push_back(each.is_null() ? std::nullopt : std::optional(each.text()));
  std::string parts;
  for (const auto& [text, pause] : split_text(fragments, options)) {
    parts += parts.empty() ? "[" : ", [";
    parts += Json::quote(text) + ", " + (pause ? tp::join({*pause}) : "null") + "]";
  }
  std::string all;
  for (const auto& fragment : fragments) all += fragment.value_or("");
  const double idle = tp::Segmenter(options).idle_timeout(tp::last_characters(all, 100));
  return "\"parts\": [" + parts + tp::join({"], \"idle\": ", std::min(idle, 99.0)});
}

// Each file of samples is a segment, and is taken in chunks.
std::string shape(const Json& job) {
  const int64_t rate = job["rate"].integer(1, 1 << 20), size = job["chunk"].integer(1, 1 << 20);
  const bool evens = job["speed"].is_null();
  const double pause = evens ? job["pause"].number(0, 9) : 0;
  tp::Pauses pauses(rate);
  tp::Floats heard;
  for (const Json& file : job["segments"].items()) {
    const auto audio =
        tp::Array{tp::DType::kFloat32, {}, tp::File(file.text()).read_all()}.floats();
    tp::Tempo tempo(evens ? 1 : job["speed"].number(0, 9), rate);
    pauses.open_segment(heard.empty() ? 0 : pause);
    for (size_t start = 0; start == 0 || start < audio.size(); start += size) {
      const tp::Floats chunk = tp::rows_of(audio, 1, start, start + size);
      const bool last = start + size >= audio.size();
      tp::append(heard, evens ? pauses.take(chunk, last, pause) : tempo.take(chunk, last));
    }
  }
  tp::append(heard, pauses.finish());
  return "\"audio\": " + hex(heard);
}

}  // namespace probe
