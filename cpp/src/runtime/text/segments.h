// Cuts cleaned text into segments that a model can speak in one go, as the text arrives. A segment
// ends with its paragraph, or with the first sentence that makes it long enough.
#pragma once

#include "runtime/text/boundaries.h"

namespace tp {

// A segment, or the next part of one.
struct TextSegment {
  std::string text;
  std::optional<double> pause;  // seconds of silence after it. With none, the segment goes on
};

struct SegmentOptions {
  std::string language;                            // a code, or empty
  std::function<double(std::string_view)> length;  // which may not exceed 1
  bool streamed = false;  // words go to the model before their segment's end is known
  bool by_sentence = false;
  bool raw = false;  // all the text is one segment
};

// The cuts are the same however the text arrives.
class Segmenter {
 public:
  explicit Segmenter(SegmentOptions options) : options_(std::move(options)) {}

  bool exhausted() const { return ended_ && start_ >= text_.size() && !given_; }
  // `text` ends in a whole word, as that of a Cleaner does.
  void feed(std::string_view text, bool last);
  void flush();  // ends a segment with the text so far
  // How long a pause after this text must last to be taken for the end of a sentence.
  double idle_timeout(std::string_view recent) const;
  // The rest of the open segment if its end is known, or else if `eager` what is sure.
  std::optional<TextSegment> next(bool eager);

 private:
  std::optional<TextSegment> next_raw(bool eager);
  std::optional<Boundary> find_end(std::string_view text, bool complete) const;
  std::optional<Boundary> force_end(std::string_view text, size_t first, double most,
                                    bool complete) const;
  size_t sure_size(std::string_view text) const;
  size_t count_within(std::string_view text, const std::vector<size_t>& places, double most) const;

  SegmentOptions options_;
  std::string text_;
  bool ended_ = false;
  size_t start_ = 0, given_ = 0;  // where the open segment starts, and how much of it is out
  bool quoted_ = false;           // whether its paragraph has an odd number of " before it
};

}  // namespace tp
