// A cloned voice, and the file that holds one. docs/formats.md gives the format.
#pragma once

#include "engines/manifest.h"
#include "formats/files.h"

namespace tp {

// Speech for the model to go on from.
struct Reference {
  std::string text;    // what it says; without this, only `speaker` is used
  Ints codes;          // [frames][codebooks]
  Floats speaker;      // [width], or empty
  Arrays codec_state;  // after `codes`, if the codec goes on from them too
};

bool fits_model(const Array& codes, const Array* speaker, const Manifest& manifest);

// The bytes of its file.
std::string encode_voice(const Reference& voice, const std::string& model,
                         const std::string& fingerprint, int64_t codebooks);

// These throw an input error unless the voice is whole, and was made for the manifest's model. Its
// codec's state may have been saved for another bundle.
Reference read_voice(const Path& path, const Manifest& manifest);
Reference parse_voice(std::string_view bytes, const std::string& name, const Manifest& manifest);

}  // namespace tp
