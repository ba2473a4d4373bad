#include "runtime/voices/cloning.h"

#include <soxr.h>

#include <algorithm>
#include <cmath>

#include "engines/onnx_runtime.h"
#include "runtime/prompt.h"
#include "runtime/text/cleaning.h"

namespace tp {
namespace {

constexpr int64_t kLowestRate = 4000, kHighestRate = 768000;
constexpr double kShortestClipSeconds = 0.2;
constexpr float kSilentClip = 1e-3f;  // -60 dB
// A model goes on with the clip's last sound. Silence gives it a clean start.
constexpr double kPaddingSeconds = 0.5;

void check_clip(Clip clip, double longest) {
  if (clip.rate < kLowestRate || clip.rate > kHighestRate) {
    throw input_error({"The clip has a rate of ", clip.rate, " Hz. Use ", kLowestRate, " to ",
                       kHighestRate, " Hz."});
  }
  const double seconds = static_cast<double>(clip.count) / clip.rate;
  if (seconds < kShortestClipSeconds || seconds > longest) {
    throw input_error({"The clip lasts ", seconds, " s, but this bundle takes ",
                       kShortestClipSeconds, " to ", longest,
                       " s. A few sentences of clean speech work best."});
  }
  const float* end = clip.samples + clip.count;
  if (!std::all_of(clip.samples, end, [](float sample) { return std::isfinite(sample); }))
    throw input_error({"The clip holds NaN or infinity, so it is damaged."});
  const auto [lowest, highest] = std::minmax_element(clip.samples, end);
  if (*highest - *lowest < kSilentClip)
    throw input_error({"The clip is silent. Give a clip of someone speaking."});
}

Floats resampled(Clip clip, int64_t rate) {
  if (clip.rate == rate) return {clip.samples, clip.samples + clip.count};
  Floats audio(clip.count * rate / clip.rate + 2);
  size_t made = 0;
  const soxr_quality_spec_t quality = soxr_quality_spec(SOXR_HQ, 0);
  const soxr_error_t error =
      soxr_oneshot(clip.rate, rate, 1, clip.samples, clip.count, nullptr, audio.data(),
                   audio.size(), &made, nullptr, &quality, nullptr);
  if (error) throw engine_error({"The clip cannot be resampled: ", error, "."});
  audio.resize(made);
  return audio;
}

}  // namespace

Reference clone_voice(const Bundle& bundle, Clip clip, const char* transcript, int threads) {
  const Manifest& manifest = bundle.manifest;
  if (!manifest.cloning) {
    throw input_error(
        {"This model cannot clone a voice. Qwen3-TTS Base, Fish and Higgs models can."});
  }
  const Cloning& cloning = *manifest.cloning;
  Reference voice;
  voice.text = clean(check_prompt_text(transcript, "transcript", manifest));
  if (voice.text.empty() && !cloning.speaker_vector)
    throw input_error({"This model needs the transcript of the clip too."});
  check_clip(clip, static_cast<double>(cloning.max_samples) / cloning.sample_rate);
  Floats audio = resampled(clip, cloning.sample_rate);
  const auto padding = static_cast<size_t>(kPaddingSeconds * cloning.sample_rate);
  audio.resize(
      std::min<size_t>(audio.size() + (voice.text.empty() ? 0 : padding), cloning.max_samples));
  const Arrays encoded = run_encoder(bundle, audio, threads);
  const Array* speaker = cloning.speaker_vector ? &encoded.at("speaker") : nullptr;
  if (!fits_model(encoded.at("codes"), speaker, manifest))
    throw bundle.damaged(cloning.encoder_file, "what it gives does not fit the model");
  voice.codes = encoded.at("codes").ints();
  if (speaker) voice.speaker = speaker->floats();
  return voice;
}

}  // namespace tp
