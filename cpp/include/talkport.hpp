// talkport.h with owners and exceptions. What that header says of threads and options holds here.
#ifndef TALKPORT_HPP
#define TALKPORT_HPP

#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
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
  void operator()(talkport_stream* stream) const noexcept { talkport_stream_free(stream); }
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

inline void save_voice(const Voice& voice, const std::string& path) {
  detail::check(talkport_voice_save(voice.get(), detail::c_string(path)));
}

// Made by `Model::open`.
class Stream {
 public:
  void add_text(std::string_view text) {
    detail::check(talkport_stream_add_text(stream_.get(), text.data(), text.size()));
  }
  void flush() { detail::check(talkport_stream_flush(stream_.get())); }
  void finish() { detail::check(talkport_stream_finish(stream_.get())); }
  void cancel() noexcept { talkport_stream_cancel(stream_.get()); }

  // The next chunk. Null once it has `ended`, or if it has waited `wait_ms` for more text.
  const talkport_chunk* read(int32_t wait_ms = -1) {
    const talkport_chunk* chunk = nullptr;
    const talkport_status status = talkport_stream_read(stream_.get(), wait_ms, &chunk, &reason_);
    ended_ = status != TALKPORT_OK && status != TALKPORT_NEED_TEXT;
    if (ended_ && status != TALKPORT_END && status != TALKPORT_CANCELLED) detail::check(status);
    return chunk;
  }

  // These two are for the thread that reads. After a cancel, the reason is TALKPORT_FINISH_NONE.
  bool ended() const noexcept { return ended_; }
  talkport_finish finish_reason() const noexcept { return reason_; }

 private:
  friend class Model;

  explicit Stream(talkport_stream* stream) : stream_(stream) {}

  std::unique_ptr<talkport_stream, detail::Free> stream_;
  talkport_finish reason_ = TALKPORT_FINISH_NONE;
  bool ended_ = false;
};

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

  // `samples` are mono. Only Qwen3-TTS can do without a transcript.
  Voice clone(const std::vector<float>& samples, int32_t sample_rate,
              const std::string& transcript = "") {
    talkport_voice* voice = nullptr;
    detail::check(talkport_voice_clone(model_.get(), samples.data(), samples.size(), sample_rate,
                                       detail::c_string(transcript), &voice));
    return Voice(voice);
  }

  // For text that will be added, or for a whole one.
  Stream open(const SpeakOptions& options = {}) { return open_stream(nullptr, options); }
  Stream open(const std::string& text, const SpeakOptions& options = {}) {
    return open_stream(detail::c_string(text), options);
  }

  // `on_chunk(const talkport_chunk&)` returns true to go on. After false, the result is
  // TALKPORT_FINISH_NONE. What it throws ends the speech, and passes on from here.
  template <class OnChunk>
  talkport_finish stream(const std::string& text, const SpeakOptions& options, OnChunk&& on_chunk) {
    Stream speech = open(text, options);
    while (const talkport_chunk* chunk = speech.read()) {
      if ((chunk->samples || chunk->frames) && !on_chunk(*chunk)) break;
    }
    return speech.finish_reason();
  }

  // A segment that is cut short is tried again.
  Speech speak(const std::string& text, SpeakOptions options = {}) {
    options.retry = 1;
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
  Stream open_stream(const char* text, const SpeakOptions& options) {
    talkport_stream* stream = nullptr;
    detail::check(talkport_stream_open(model_.get(), text, &options, &stream));
    return Stream(stream);
  }

  std::vector<std::string> names(const char* (*name_at)(const talkport_model*, size_t)) const {
    std::vector<std::string> all;
    while (const char* name = name_at(model_.get(), all.size())) all.emplace_back(name);
    return all;
  }

  std::unique_ptr<talkport_model, detail::Free> model_;
};

}  // namespace talkport

#endif  // TALKPORT_HPP
