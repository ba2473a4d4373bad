// Opens a bundle's folder, and refuses one that is damaged or too new.
#pragma once

#include "engines/manifest.h"
#include "errors.h"
#include "formats/files.h"

namespace tp {

struct Bundle {
  // Reads the manifest and checks the files against it.
  explicit Bundle(const Path& path);

  Path path(const std::string& file) const { return folder / std::filesystem::u8path(file); }
  Error damaged(const std::string& file, const std::string& problem) const;

  // The result of `work`. If that finds something Malformed, `file` is to blame.
  template <class Work>
  auto reading(const std::string& file, Work work) const {
    try {
      return work();
    } catch (const Malformed& problem) {
      throw damaged(file, problem.what());
    }
  }

  const Path folder;
  Manifest manifest;
};

inline constexpr char kManifestFile[] = "manifest.json";

}  // namespace tp
