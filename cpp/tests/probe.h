// talkport-probe does the jobs that tests/cpp gives it as JSON, and answers each with a line of
// JSON.
#pragma once

#include <string>

#include "runtime/prompt.h"
#include "runtime/text/splitter.h"

namespace probe {

using tp::Json;

// Each of these gives the fields of its answer, or throws a tp::Error.
std::string speak(const Json& job);
std::string speak_together(const Json& job);
std::string interleave(const Json& job);  // reads several streams in turn, on one thread
std::string clone(const Json& job);
std::string schedule(const Json& job);
std::string split(const Json& job);
std::string shape(const Json& job);  // audio, by its pauses or its speed
std::string prompt(const Json& job);
std::string tokenize(const Json& job);
std::string simulate(const Json& job);
std::string launch(const Json& job);  // on the bundle's own back end, with no self-check
std::string check_engine(const Json& job);
std::string fuzz(const Json& job);
std::string host(const Json& job);

// Bytes, as a JSON string of hexadecimal digits.
std::string hex(const void* data, size_t size);

template <class Vector>
std::string hex(const Vector& values) {
  return hex(values.data(), values.size() * sizeof values[0]);
}

// Its strings are `job`'s.
talkport_speak_options options_of(const Json& job);

// A raw prompt for the job's text and options.
tp::Prompt prompt_of(const tp::Prompter& prompter, const Json& job);

// The parts of each segment of these fragments, in which null is a flush. One is a whole text.
std::vector<tp::TextSegment> split_text(const std::vector<std::optional<std::string>>& fragments,
                                        const tp::SplitOptions& options);

}  // namespace probe
