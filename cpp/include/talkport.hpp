// talkport.h with owners and exceptions. What that header says of threads and options holds here.
#ifndef TALKPORT_HPP
#define TALKPORT_HPP

#include <exception>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "talkport.h"

namespace talkport {

class Error : public std::runtime_error {
 public:
  Error(talkport_status status, const char* message)
      : std::runtime_error(message), status_(status) {}
  talkport_status status() const noexcept { return status_; }

 private:
  talkport_status status_;
};

struct LoadOptions : talkport_load_options {
  LoadOptions() noexcept { talkport_load_defaults(this, sizeof(talkport_load_options)); }
};

struct SpeakOptions : talkport_speak_options {
  SpeakOptions() noexcept { talkport_speak_defaults(this, sizeof(talkport_speak_options)); }
};

struct Speech {
  std::vector<float> audio;    // mono, in [-1, 1]
  std::vector<int32_t> codes;  // [frames][codebooks]
  talkport_finish finish = TALKPORT_FINISH_NONE;
};

namespace detail {

struct Free {
  void operator()(talkport_model* model) const noexcept { talkport_model_free(model); }
  void operator()(talkport_voice* voice) const noexcept { talkport_voice_free(voice); }
};

inline void check(talkport_status status) {
  if (status != TALKPORT_OK) throw Error(status, talkport_last_error());
}

inline const char* c_string(const std::string& text) {
  if (text.find('\0') == std::string::npos) return text.c_str();
  throw Error(TALKPORT_INPUT_ERROR, "A string holds a zero byte, which would cut it. Remove that.");
}

}  // namespace detail

// Set `options.voice = voice.get()` to speak with it.
using Voice = std::unique_ptr<talkport_voice, detail::Free>;

class Model {
 public:
  explicit Model(const std::string& folder, const LoadOptions& options = {}) {
    talkport_model* model = nullptr;
    detail::check(talkport_load(detail::c_string(folder), &options, &model));
    model_.reset(model);
  }

  int32_t sample_rate() const noexcept { return talkport_sample_rate(model_.get()); }
  std::vector<std::string> speakers() const { return names(talkport_speaker); }
  std::vector<std::string> languages() const { return names(talkport_language); }

  Voice load_voice(const std::string& path) {
    talkport_voice* voice = nullptr;
    detail::check(talkport_voice_load(model_.get(), detail::c_string(path), &voice));
    return Voice(voice);
  }

  // `on_chunk(const talkport_chunk&)` returns true to go on. After false, the result is
  // TALKPORT_FINISH_NONE. What it throws ends the speech, and is thrown again from here.
  template <class OnChunk>
  talkport_finish stream(const std::string& text, const SpeakOptions& options, OnChunk&& on_chunk) {
    struct Listener {
      OnChunk& on_chunk;
      std::exception_ptr thrown;
    } listener{on_chunk, nullptr};
    auto relay = [](const talkport_chunk* chunk, void* user) noexcept {
      auto& target = *static_cast<Listener*>(user);
      try {
        return target.on_chunk(*chunk) ? 0 : 1;
      } catch (...) {
        target.thrown = std::current_exception();
        return 1;
      }
    };
    talkport_finish finish = TALKPORT_FINISH_NONE;
    const talkport_status status =
        talkport_speak(model_.get(), detail::c_string(text), &options, relay, &listener, &finish);
    if (listener.thrown) std::rethrow_exception(listener.thrown);
    if (status != TALKPORT_CANCELLED) detail::check(status);
    return finish;
  }

  Speech speak(const std::string& text, const SpeakOptions& options = {}) {
    Speech speech;
    speech.finish = stream(text, options, [&](const talkport_chunk& chunk) {
      const size_t codes = chunk.frames * chunk.codebooks;
      speech.audio.insert(speech.audio.end(), chunk.audio, chunk.audio + chunk.samples);
      speech.codes.insert(speech.codes.end(), chunk.codes, chunk.codes + codes);
      return true;
    });
    return speech;
  }

 private:
  std::vector<std::string> names(const char* (*name_at)(const talkport_model*, size_t)) const {
    std::vector<std::string> all;
    while (const char* name = name_at(model_.get(), all.size())) all.emplace_back(name);
    return all;
  }

  std::unique_ptr<talkport_model, detail::Free> model_;
};

}  // namespace talkport

#endif  // TALKPORT_HPP
