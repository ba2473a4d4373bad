// All of this is in the header, as talkport-speak uses it too, and links only the public API.
#pragma once

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <string_view>

namespace tp {

// The file appears whole or not at all. A device or a pipe is written as it is. False on failure.
inline bool write_file(const std::filesystem::path& path, std::string_view bytes) {
  namespace fs = std::filesystem;
  std::error_code error;
  const bool direct = fs::is_other(path, error);
  const fs::path target = direct ? path : fs::weakly_canonical(path, error);
  fs::path draft = target;
  if (!direct) draft.replace_filename(".talkport-" + std::to_string(std::random_device()()));
  std::ofstream file(draft, std::ios::binary);
  file.write(bytes.data(), bytes.size());
  file.close();
  if (file && !direct) fs::rename(draft, target, error);
  const bool written = file && !error;
  if (!written && !direct) fs::remove(draft, error);
  return written;
}

}  // namespace tp
