// A cloned voice, from its file. docs/formats.md gives the format.
#pragma once

#include "engines/manifest.h"
#include "formats/files.h"

namespace tp {

// Speech for the model to go on from.
struct Reference {
  std::string text;    // what it says; without this, only `speaker` is used
  Ints codes;          // [frames][codebooks]
  Floats speaker;      // [width], or empty
  Arrays codec_state;  // after `codes`; it may have been saved for another bundle

  bool continues_codec() const { return !speaker.empty() && !text.empty(); }
};

// These throw an input error unless the voice is whole, and was made for the manifest's model.
Reference read_voice(const Path& path, const Manifest& manifest);
Reference parse_voice(std::string_view bytes, const std::string& name, const Manifest& manifest);

}  // namespace tp
