#include "runtime/checks/self_check.h"

#include <cmath>
#include <numeric>

#include "runtime/checks/sampling_check.h"
#include "runtime/generation/codec.h"

namespace tp {
namespace {

constexpr double kMinCodecDecibels = 50;

// As in runtime/checks.
double max_logit_error(const std::string& precision) {
  if (precision == "int4") return 0.5;
  if (precision == "fp8") return 0.35;
  return precision == "int8" ? 0.25 : precision == "bf16" ? 0.1 : 0.02;
}

using Logits = std::map<std::string, Floats>;  // by stage, over all steps

const Array& stored(const Arrays& arrays, const std::string& name, int64_t columns) {
  const auto found = arrays.find(name);
  if (found == arrays.end() || found->second.bytes.empty() || found->second.shape.empty() ||
      (columns && found->second.shape.back() != columns)) {
    throw Malformed{name, " is missing or does not fit the model"};
  }
  return found->second;
}

// It takes these codes, after the prompt and `filler`.
Request forced(const Manifest& manifest, Prompt prompt, const Ints& filler, const Ints& steps) {
  talkport_speak_options options;
  talkport_speak_defaults(&options, sizeof options);
  options.greedy = 1;
  SamplingPlan plan(options, manifest, {});
  plan.forced = steps;
  append(prompt.codes, filler);
  prompt.embeds.resize(prompt.codes.size() / manifest.audio.codebooks() * manifest.width());
  return {manifest, std::move(prompt), std::move(plan)};
}

// Each request gets the next row. In a batch, each row in turn sits a step out. With `drawable`, it
// checks sampling too.
std::vector<Logits> replay(Engine& engine, const Manifest& manifest, std::vector<Request> requests,
                           const Ints& drawable) {
  Talker talker(engine, manifest);
  std::vector<Logits> found(requests.size());
  const auto note = [&](Call& call, int row) {
    const Request& request = requests[row];
    if (request.failure) std::rethrow_exception(request.failure);
    if (!request.prefilled()) return;
    if (request.stopped ||
        !std::equal(request.sampled.begin(), request.sampled.end(), request.plan.forced.begin()))
      throw StageError("talker", {"it did not take the codes that it was given."});
    for (const std::string& stage : manifest.frame_graphs())
      append(found[row][stage], logits_of(call, stage, row).floats());
  };
  std::vector<int> all(requests.size());
  std::iota(all.begin(), all.end(), 0);
  for (const int row : all) {
    engine.clear("talker", row, Role::kState);
    talker.requests[row] = &requests[row];
    while (!requests[row].prefilled()) note(talker.prefill(row), row);
  }
  for (int step = 0;; ++step) {
    std::vector<int> rows;
    for (const int row : all) {
      const bool rests = all.size() > 1 && row == step;
      if (!rests && requests[row].sampled.size() < requests[row].plan.forced.size())
        rows.push_back(row);
    }
    if (rows.empty()) break;
    Call& call = talker.step(rows);
    for (const int row : rows) note(call, row);
  }
  if (!drawable.empty()) check_sampling(manifest, talker, all, drawable);
  return found;
}

// In chunks of 1, 2, 4 frames and so on, since each length may have kernels of its own.
Floats decode(Engine& engine, const Manifest& manifest, Request request) {
  request.sampled = request.plan.forced;
  CodecStream codec(engine, manifest);
  Floats audio;
  for (int64_t start = 0, frames = request.frames(); start < frames; start = 2 * start + 1) {
    const int64_t end = std::min(2 * start + 1, frames);
    append(audio, codec.decode(request.frames_between(start, end), end == frames));
  }
  return audio;
}

// The size of the difference, as a share of the size of `wanted`. With `columns`, that is measured
// from each row's mean. It is NaN where the two cannot be compared.
double relative_error(const Floats& wanted, const Floats& got, size_t columns) {
  if (wanted.size() != got.size()) return NAN;
  double noise = 0, signal = 1e-60, mean = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (columns && i % columns == 0)
      mean = std::accumulate(&wanted[i], &wanted[i] + columns, 0.0) / columns;
    noise += std::pow(static_cast<double>(got[i]) - wanted[i], 2);
    signal += std::pow(wanted[i] - mean, 2);
  }
  return std::sqrt(noise / signal);
}

void compare_logits(const Manifest& manifest, const Logits& wanted, const Logits& found,
                    double limit, const std::string& where) {
  for (const std::string& stage : manifest.frame_graphs()) {
    if (!wanted.count(stage)) continue;
    const size_t columns = manifest.graphs.at(stage).find(stage + "_logits")->shape.back();
    const double error = relative_error(wanted.at(stage), found.at(stage), columns);
    if (error <= limit) continue;
    throw StageError(stage, {"the ", stage, "'s results", where, " have an error of ", error,
                             ", against a limit of ", limit, "."});
  }
}

// A batch could give a row another's results. So its rows get requests that differ in their codes
// and their lengths, and each must get what its request got alone.
void check_batches(Engine& engine, const Manifest& manifest, const Prompt& prompt,
                   const Ints& steps, const Ints& drawable) {
  constexpr int64_t kAddedTokens = 5;  // for each row
  const AudioFormat& audio = manifest.audio;
  const int64_t codebooks = audio.codebooks();
  const int64_t room =
      manifest.limits.context - 1 - (prompt.codes.size() + steps.size()) / codebooks;
  // Against the same device's results alone, the rounding of the weights makes no difference.
  const bool rounded = manifest.precision.rfind("int", 0) == 0;
  const double limit = max_logit_error(rounded ? "bf16" : manifest.precision);
  std::vector<Request> batch;
  std::vector<Logits> alone;
  for (int row = 0; row < engine.rows() && engine.rows() > 1; ++row) {
    Ints own = steps;
    for (size_t i = 0; i < own.size(); ++i)
      own[i] = (int64_t{own[i]} + row) % audio.code_counts[i % codebooks];
    const int64_t added = std::max<int64_t>(std::min(row * kAddedTokens, room), 0);
    batch.push_back(forced(manifest, prompt, rows_of(own, codebooks, 0, added), own));
    alone.push_back(replay(engine, manifest, {batch.back()}, {})[0]);
    if (row != 1 && row + 1 != engine.rows()) continue;  // each of these has its own kernels
    const std::vector<Logits> found = replay(engine, manifest, batch, drawable);
    for (int each = 0; each <= row; ++each)
      compare_logits(manifest, alone[each], found[each], limit, join({" at batch ", row + 1}));
  }
}

void check(Engine& engine, const Manifest& manifest, const Arrays& arrays) {
  const size_t width = manifest.width(), codebooks = manifest.audio.codebooks();
  Prompt prompt{};
  prompt.embeds = stored(arrays, "embeds", width).floats();
  prompt.codes = stored(arrays, "codes", codebooks).ints();
  prompt.words = stored(arrays, "words", width).floats();
  prompt.lead = 1;
  const Ints steps = stored(arrays, "steps", codebooks).ints();
  // Format 1 has neither.
  const Ints drawable = arrays.count("drawable") ? arrays.at("drawable").ints() : Ints();
  const Ints filler = arrays.count("filler") ? arrays.at("filler").ints() : Ints();
  const int64_t slots = (prompt.codes.size() + filler.size() + steps.size()) / codebooks;
  if (prompt.embeds.size() / width != prompt.codes.size() / codebooks ||
      filler.size() % codebooks || slots > manifest.limits.context) {
    throw Malformed{"its prompt does not fit the model"};
  }
  const double limit = max_logit_error(manifest.precision);
  const Request request = forced(manifest, prompt, {}, steps);
  // These go first, so that the next find another stream's pages and state, and must not use them.
  Logits late;
  if (!filler.empty())
    late = replay(engine, manifest, {forced(manifest, prompt, filler, steps)}, {})[0];
  decode(engine, manifest, request);
  Logits wanted;
  for (const std::string& stage : manifest.frame_graphs())
    wanted[stage] = stored(arrays, stage, 0).floats();
  compare_logits(manifest, wanted, replay(engine, manifest, {request}, drawable)[0], limit, "");
  const Floats audio = decode(engine, manifest, request);
  const double decibels =
      -20 * std::log10(relative_error(stored(arrays, "audio", 0).floats(), audio, 0));
  if (!(decibels >= kMinCodecDecibels)) {
    throw StageError("codec", {"the codec's results have an SNR of ", decibels, " dB."});
  }
  if (!filler.empty()) {
    compare_logits(manifest, {{"talker", stored(arrays, "late_talker", 0).floats()}}, late, limit,
                   " at the end of the context");
  }
  check_batches(engine, manifest, prompt, steps, drawable);
}

}  // namespace

std::unique_ptr<Engine> open_checked_engine(Bundle& bundle, const OpenEngine& open,
                                            const Warn& warn) {
  const std::string& file = bundle.manifest.self_check_file;
  for (;;) {
    try {
      std::unique_ptr<Engine> engine = open();
      if (!file.empty()) {
        bundle.reading(file, [&] {
          check(*engine, bundle.manifest, parse_npz(File(bundle.path(file)).read_all()));
        });
      }
      return engine;
    } catch (const StageError& failure) {
      GraphSpec& graph = bundle.manifest.graphs.at(failure.stage);
      if (!graph.has_fallback() || bundle.manifest.target != "cuda") {
        throw engine_error(
            {bundle.folder.u8string(), " failed its self-check on this GPU: ", failure.what(),
             graph.has_fallback() ? " `talkport build` on this GPU also tries its fallback graph."
                                  : " Another --precision or driver may work."});
      }
      warn(join({"The self-check failed: ", failure.what(), " Trying the ", failure.stage,
                 " without ", graph.tf32 ? "TF32." : "fused attention."}));
      if (!graph.unfused_file.empty()) graph.file = std::exchange(graph.unfused_file, {});
      graph.tf32 = false;
    }
  }
}

}  // namespace tp
