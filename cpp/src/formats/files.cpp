#include "formats/files.h"

#ifdef _WIN32
#include <windows.h>
// This needs the one above.
#include <bcrypt.h>
#else
#include <sha2.h>
#endif

#include <algorithm>
#include <optional>

#include "errors.h"

namespace tp {

File::File(const Path& path) {
  std::error_code missing;
  size_ = static_cast<int64_t>(std::filesystem::file_size(path, missing));
  if (missing) throw Malformed{"there is no such file"};
  stream_.open(path, std::ios::binary);
  if (!stream_) throw Malformed{"it cannot be opened"};
}

std::string File::read(int64_t offset, int64_t count) {
  std::string bytes(std::max<int64_t>(std::min(count, size_ - offset), 0), 0);
  stream_.clear();
  if (!stream_.seekg(offset).read(bytes.data(), bytes.size())) throw Malformed{"it cannot be read"};
  return bytes;
}

std::string File::read_all(int64_t most) {
  if (size_ > most) throw Malformed{"it has ", size_, " bytes, and at most ", most, " are taken"};
  return read(0, size_);
}

// `next` gives the parts in turn, and then none.
static std::string hash_parts(const std::function<std::optional<std::string_view>()>& next) {
  unsigned char digest[32];
#ifdef _WIN32
  BCRYPT_ALG_HANDLE algorithm = nullptr;
  BCRYPT_HASH_HANDLE state = nullptr;
  bool failed = BCryptOpenAlgorithmProvider(&algorithm, BCRYPT_SHA256_ALGORITHM, nullptr, 0) ||
                BCryptCreateHash(algorithm, &state, nullptr, 0, nullptr, 0, 0);
  while (const auto part = next()) {
    const auto bytes = reinterpret_cast<PUCHAR>(const_cast<char*>(part->data()));
    failed = failed || BCryptHashData(state, bytes, static_cast<ULONG>(part->size()), 0);
  }
  failed = failed || BCryptFinishHash(state, digest, sizeof digest, 0);
  BCryptDestroyHash(state);
  BCryptCloseAlgorithmProvider(algorithm, 0);
  if (failed) throw engine_error({"Windows cannot compute SHA-256."});
#else
  SHA2_CTX state;
  SHA256Init(&state);
  while (const auto part = next())
    SHA256Update(&state, reinterpret_cast<const uint8_t*>(part->data()), part->size());
  SHA256Final(digest, &state);
#endif
  std::string hex;
  for (const unsigned char byte : digest) {
    hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return hex;
}

std::string sha256(File& file) {
  constexpr int64_t kBlock = 1 << 20;
  std::string block;
  return hash_parts([&, offset = int64_t{0}]() mutable {
    offset += (block = file.read(offset, kBlock)).size();
    return block.empty() ? std::nullopt : std::optional<std::string_view>(block);
  });
}

std::string sha256(const std::vector<std::string_view>& parts) {
  return hash_parts([&, part = parts.begin()]() mutable {
    return part == parts.end() ? std::nullopt : std::optional(*part++);
  });
}

}  // namespace tp
