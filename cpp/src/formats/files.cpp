#include "formats/files.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>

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

std::string sha256(const std::vector<std::string_view>& parts) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  unsigned char digest[32];
  bool done = state && EVP_DigestInit_ex(state.get(), EVP_sha256(), nullptr);
  for (const auto part : parts)
    done = done && EVP_DigestUpdate(state.get(), part.data(), part.size());
  if (!done || !EVP_DigestFinal_ex(state.get(), digest, nullptr)) {
    throw engine_error({"OpenSSL cannot compute SHA-256. Check its configuration."});
  }
  std::string hex;
  for (const unsigned char byte : digest) {
    hex += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return hex;
}

}  // namespace tp
