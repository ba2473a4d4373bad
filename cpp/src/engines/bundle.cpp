#include "engines/bundle.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

namespace tp {
namespace {

constexpr int64_t kBundleVersion = 4;
// Hashing gigabytes of weights would delay every start, so a larger file is hashed once, and from
// then on only sampled, for as long as it stays the same file.
constexpr int64_t kQuickHashBytes = 32 << 20;
constexpr int64_t kSamples = 256, kSampleBytes = 4096;

Path find_folder(const Path& path) {
  std::error_code ignored;
  if (!path.empty() && std::filesystem::is_regular_file(path / kManifestFile, ignored)) {
    return std::filesystem::absolute(path);
  }
  const bool exists = std::filesystem::is_directory(path, ignored);
  throw bundle_error({path.u8string(), " is not a bundle: ",
                      exists ? "it has no manifest.json" : "there is no such folder",
                      ". Make one with `talkport export`."});
}

Manifest read_manifest(const Path& folder) {
  const Json fields = Json::parse(File(folder / kManifestFile).read_all());
  if (!fields["format"].is("talkport-bundle")) throw Malformed{"it is not a talkport manifest"};
  const int64_t version = fields["format_version"].integer(1, INT64_MAX);
  if (version > kBundleVersion) {
    throw bundle_error({"Bundle ", folder.u8string(), " has format version ", version,
                        ", but this talkport reads up to ", kBundleVersion,
                        ". Upgrade talkport, or export the model to another folder."});
  }
  if (fields["kind"].is("thinker")) {
    throw bundle_error({folder.u8string(), " has no talker, so it only writes text."});
  }
  const std::string structure =
      fields.canonical({"files", "sampling", "source", "structure_sha256"});
  if (!fields["structure_sha256"].is(sha256({structure}))) {
    throw Malformed{"it does not match its checksum"};
  }
  return Manifest(fields);
}

std::string samples_of(File& file) {
  const int64_t last = std::max<int64_t>(file.size() - kSampleBytes, 0);
  std::string samples;
  for (int64_t i = 0; i < kSamples; ++i)
    samples += file.read(last * i / (kSamples - 1), kSampleBytes);
  return samples;
}

// Python's, or empty.
Path cache_folder() {
  constexpr std::pair<const char*, const char*> kPlaces[] = {
      {"TALKPORT_CACHE", ""},
#if defined(_WIN32)
      {"LOCALAPPDATA", "talkport/talkport/Cache"},
#elif defined(__APPLE__)
      {"HOME", "Library/Caches/talkport"},
#else
      {"XDG_CACHE_HOME", "talkport"},
      {"HOME", ".cache/talkport"},
#endif
  };
  for (const auto& [variable, within] : kPlaces) {
    if (const char* root = std::getenv(variable); root && *root) return Path(root) / within;
  }
  return {};
}

// An empty file that says which digest a file had. No write leaves its name the same.
Path mark_of(const Path& path, const std::string& digest) {
  const Path folder = cache_folder();
  if (folder.empty() || digest.find_first_not_of("0123456789abcdef") != digest.npos) return {};
#ifdef __linux__
  struct stat status{};
  stat(path.c_str(), &status);
  const auto nanoseconds = [](timespec time) {
    return time.tv_sec * int64_t{1000000000} + time.tv_nsec;
  };
  const std::string stamp =
      join({status.st_ino, "-", nanoseconds(status.st_mtim), "-", nanoseconds(status.st_ctim)});
#else
  const auto written = std::filesystem::last_write_time(path).time_since_epoch().count();
  const std::string stamp = sha256({path.u8string(), join({static_cast<int64_t>(written)})});
#endif
  return folder / "checked" / (digest + "-" + stamp);
}

void check_file(const Path& path, const FileRecord& record) {
  File file(path);
  if (file.size() != record.size) {
    throw Malformed{"it has ", file.size(), " bytes instead of ", record.size};
  }
  std::error_code ignored;  // with no cache to write to, each start hashes it
  const Path mark = file.size() > kQuickHashBytes ? mark_of(path, record.sha256) : Path();
  const bool hashed = std::filesystem::exists(mark, ignored);
  if (hashed ? sha256({samples_of(file)}) != record.samples_sha256 : sha256(file) != record.sha256)
    throw Malformed{"it does not match its checksum"};
  if (hashed || mark.empty()) return;
  std::filesystem::create_directories(mark.parent_path(), ignored);
  std::ofstream created(mark);
}

}  // namespace

Bundle::Bundle(const Path& path)
    : folder(find_folder(path)),
      manifest(reading(kManifestFile, [&] { return read_manifest(folder); })) {
  for (const auto& file : manifest.files) {
    reading(file.first, [&] { check_file(this->path(file.first), file.second); });
  }
}

Error Bundle::damaged(const std::string& file, const std::string& problem) const {
  return bundle_error({"Bundle ", folder.u8string(), " is damaged (", file, ": ", problem,
                       "). Copy it again, or delete it and export again."});
}

}  // namespace tp
