// Reading and hashing files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

namespace tp {

using Path = std::filesystem::path;

// A regular file, so that no read can block. Failures are Malformed.
class File {
 public:
  explicit File(const Path& path);

  int64_t size() const { return size_; }
  // Fewer than `count` bytes only at the end of the file.
  std::string read(int64_t offset, int64_t count);
  std::string read_all(int64_t most = int64_t{1} << 28);

 private:
  std::ifstream stream_;
  int64_t size_ = 0;
};

// In hexadecimal: of a whole file, and of the parts joined.
std::string sha256(File& file);
std::string sha256(const std::vector<std::string_view>& parts);

}  // namespace tp
