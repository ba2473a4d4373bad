#include "runtime/pipeline.h"

#include <algorithm>
#include <cmath>

#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr int kAttempts = 3;
constexpr int kRoundsAhead = 3;    // segments for each row, so that short ones leave no row idle
constexpr int kSegmentsAhead = 3;  // at most, of a listener, who may leave at any time
constexpr double kNothingSaidSeconds = 0.2;  // of silence, as no audio would look like a failure

talkport_speak_options checked(talkport_speak_options options) {
  if (options.max_frames != TALKPORT_DEFAULT && options.max_frames < 1)
    throw input_error({"max_frames is ", options.max_frames, ", but it must be 1 or more."});
  if (options.speed == TALKPORT_DEFAULT) options.speed = 1;
  if (!(options.speed >= 0.25 && options.speed <= 4))
    throw input_error({"speed is ", options.speed, ", but it must be from 0.25 to 4."});
  return options;
}

const char* advice_on(talkport_finish reason) {
  switch (reason) {
    case TALKPORT_FINISH_BUDGET:
      return "it ran far longer than its text should take. Try another seed.";
    case TALKPORT_FINISH_CONTEXT:
      return "the bundle's context is full. Shorten the text or export with a larger --context.";
    case TALKPORT_FINISH_EARLY_STOP:
      return "the model stopped before it had read all of its text. Try another seed.";
    default:
      return nullptr;
  }
}

}  // namespace

bool is_cut_short(talkport_finish reason) { return advice_on(reason); }

Pipeline::Pipeline(Model& model, const char* text, Inbox& inbox,
                   const talkport_speak_options& options, std::shared_ptr<const Reference> voice,
                   std::shared_ptr<Listener> listener)
    : model_(model),
      inbox_(inbox),
      options_(checked(options)),
      plan_(options, model.manifest(), model.warn),
      listener_(std::move(listener)),
      segments_(model.prompter, model.prompter.script(options, voice, !text, model.warn), text,
                inbox, options_, model.warn),
      pauses_(model.manifest().audio.sample_rate) {
  listener_->patient = options.retry;
  if (const auto& cloning = model.manifest().cloning; !voice && cloning && cloning->speaker_vector)
    model.warn("This model is made for cloning. With no voice, its voice is arbitrary.");
}

Pipeline::Progress Pipeline::advance(Chunk& chunk) {
  if (ended_) return Progress::kEnded;
  if (!request_) {
    const double pause = segments_.current().pause.value_or(0), speed = options_.speed;
    if (!segments_.open_next()) return segments_.exhausted() ? finish(chunk) : Progress::kNeedsText;
    pauses_.open_segment(pause / speed);
    if (speed != 1) tempo_.emplace(speed, model_.manifest().audio.sample_rate);
    start_attempt();
    return Progress::kWorking;
  }
  feed();
  look_ahead();
  talkport_finish reason = TALKPORT_FINISH_NONE;
  if (const Progress progress = pull(chunk, reason); progress != Progress::kChunk) return progress;
  append(made_.codes, chunk.codes);
  if (options_.retry && retried(chunk, reason)) return Progress::kWorking;
  shape(chunk, reason);
  if (reason) close_segment(reason);
  return Progress::kChunk;
}

Pipeline::Progress Pipeline::finish(Chunk& chunk) {
  ended_ = true;
  chunk = {pauses_.finish(), {}, {}, false};
  if (!number_) chunk.audio.resize(kNothingSaidSeconds * model_.manifest().audio.sample_rate);
  return Progress::kChunk;
}

void Pipeline::start_attempt() {
  const AutoReference& reference = segments_.reference();
  if (reference.invented()) model_.prime(*reference.invented(), listener_.get());
  const Script script = reference.script(segments_.current().text);
  const auto begun = ahead_.extract(number_);
  request_ = begun ? begun.mapped() : new_request(script, number_, !segments_.current().pause);
  codec_.emplace(model_.open_codec(script.reference.get()));
  made_ = {}, looked_ahead_ = false;
  const Model::Turn turn(model_);
  request_->ahead = false;
  if (!begun) turn.scheduler.add(request_);
}

std::shared_ptr<Request> Pipeline::new_request(const Script& script, int64_t number,
                                               bool text_open) const {
  const int64_t most = options_.max_frames > 0 ? options_.max_frames - frames_ : 0;
  const auto request = std::make_shared<Request>(
      model_.manifest(), model_.prompter.build(script),
      plan_.for_segment(number, number == number_ ? attempt_ : 0), most, text_open);
  request->listener = listener_;
  request->ahead = number > number_;
  return request;
}

// Gives the open request the text that has come for it.
void Pipeline::feed() {
  const auto wants_text = [this] {
    const Model::Turn turn(model_);
    return request_->wants_text();
  };
  while (!segments_.current().pause && wants_text()) {
    const auto more = segments_.more_text();  // out of turn, as a long fragment takes its time
    if (!more) break;
    const Floats words = model_.prompter.embed(more->text);
    const Model::Turn turn(model_);
    request_->add_text(words, kBudgetPace.seconds(more->text), more->pause.has_value());
  }
}

void Pipeline::look_ahead() {
  // It must not delay the first audio, and `max_frames` is one limit for all segments.
  if (!(samples_ || options_.retry) || options_.raw || options_.max_frames > 0) return;
  if (std::exchange(looked_ahead_, true) && inbox_.empty()) return;
  const int spare = model_.rows() - 1;
  // For a listener the batches go by the clock, and that must not change what a seed says.
  const int most = options_.retry             ? kRoundsAhead * spare
                   : model_.batch_invariant() ? std::min(spare, kSegmentsAhead)
                                              : 0;
  int64_t number = number_;
  try {
    for (const Script& script : segments_.following(most)) {
      if (ahead_.count(++number)) continue;
      const auto request = new_request(script, number, false);
      Model::Turn(model_).scheduler.add(request);
      ahead_[number] = request;
    }
  } catch (const Error& error) {
    // It is thrown again in its segment's turn, once the speech before that has been heard.
    if (error.status != TALKPORT_INPUT_ERROR) throw;
  }
}

// The open request's next chunk, as the codec gives it, or else some work towards that.
Pipeline::Progress Pipeline::pull(Chunk& chunk, talkport_finish& reason) {
  const Model::Turn turn(model_);
  if (request_->failure) std::rethrow_exception(request_->failure);
  if (!request_->chunk_due()) {
    if (request_->starved()) return Progress::kNeedsText;
    turn.scheduler.advance();
    return Progress::kWorking;
  }
  Frames frames = request_->take_frames();
  reason = frames.reason;
  chunk = {codec_->decode(frames.codes, reason), std::move(frames.codes), {}, false};
  listener_->deliver(chunk.audio.size() / options_.speed / model_.manifest().audio.sample_rate);
  return Progress::kChunk;
}

// Only a segment that nobody has heard can be tried again, so this holds its chunks back. It is
// false once `chunk` has become the whole of the take to keep.
bool Pipeline::retried(Chunk& chunk, talkport_finish reason) {
  append(made_.audio, chunk.audio);
  if (!reason) return true;
  if (is_cut_short(reason) && !options_.raw && !options_.greedy && ++attempt_ < kAttempts) {
    start_attempt();
    return true;
  }
  chunk = made_;
  return false;
}

void Pipeline::shape(Chunk& chunk, talkport_finish reason) {
  const TextSegment& segment = segments_.current();
  chunk.text = segment.text, chunk.ends_segment = reason;
  if (tempo_) chunk.audio = tempo_->take(chunk.audio, reason);
  if (!options_.raw) {
    std::optional<double> next_pause;
    if (segment.pause && !segments_.exhausted() && reason != TALKPORT_FINISH_MAX_FRAMES)
      next_pause = *segment.pause / options_.speed;
    chunk.audio = pauses_.take(chunk.audio, reason, next_pause);
  }
  samples_ += chunk.audio.size();
}

void Pipeline::close_segment(talkport_finish reason) {
  segments_.close_current(reason == TALKPORT_FINISH_STOP ? made_.codes : Ints());
  frames_ += made_.codes.size() / model_.manifest().audio.codebooks();
  request_.reset(), codec_.reset();
  ++number_, attempt_ = 0;
  const bool spent = frames_ == options_.max_frames;
  note(reason);
  if (spent && !segments_.exhausted()) note(TALKPORT_FINISH_MAX_FRAMES);
  ended_ = spent || segments_.exhausted() || options_.raw;
}

// The first cut stays the reason for the whole speech.
void Pipeline::note(talkport_finish reason) {
  constexpr size_t kQuoted = 60;  // characters
  if (!is_cut_short(reason_)) reason_ = reason;
  if (!is_cut_short(reason)) return;
  const std::string_view text = strip(segments_.current().text);
  const std::string_view start = first_characters(text, kQuoted);
  const double seconds = std::round(10.0 * samples_ / model_.manifest().audio.sample_rate) / 10;
  model_.warn(join({"The speech was cut at ", seconds, " s: ", advice_on(reason),
                    " It was saying \"", start, start == text ? "\"" : "...\""}));
}

}  // namespace tp
