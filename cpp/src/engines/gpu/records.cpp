#include "engines/gpu/records.h"

#include <cstdlib>

namespace tp {
namespace {

std::string listed(const std::array<int64_t, 3>& sizes) {
  return join({"[", sizes[0], ",", sizes[1], ",", sizes[2], "]"});
}

// Covers the graph, its weights and its profiles, as compact JSON.
std::string source_sha256(const Manifest& manifest, const GraphSpec& graph) {
  std::string files, profiles;
  for (const auto& [name, record] : manifest.files) {
    if (name.rfind(graph.file, 0) == 0)
      files += join({files.empty() ? "\"" : ",\"", record.sha256, "\""});
  }
  for (const Profile& profile : graph.profiles) {
    profiles += join({profiles.empty() ? "" : ",", "{\"batch\":", listed(profile.batch),
                      ",\"length\":", listed(profile.length),
                      profile.pages ? ",\"pages\":" + listed(*profile.pages) : "",
                      profile.span ? ",\"span\":" + listed(*profile.span) : "", "}"});
  }
  return sha256({"[[", files, "],[", profiles, "]]"});
}

std::string describe(const Gpu& gpu) {
  return join({gpu.name, " (compute capability ", gpu.capability[0], ".", gpu.capability[1], ")"});
}

Gpu read_gpu(const Json& fields) {
  const auto capability = fields["capability"].items();
  if (capability.size() != 2) throw Malformed{"the capability is not two numbers"};
  return {fields["name"].text(), {capability[0].integer(0, 999), capability[1].integer(0, 999)}};
}

}  // namespace

Path checked_engine(const Bundle& bundle, const std::string& graph, const std::string& tensorrt,
                    const Device& device) {
  const Path path = bundle.path(graph + ".engine");
  std::string problem;
  try {
    const Json record = Json::parse(File(bundle.path(graph + ".engine.json")).read_all());
    const std::string& builder = record["tensorrt"].text();
    if (record["size"].integer(0, INT64_MAX) != File(path).size() ||
        !record["source_sha256"].is(
            source_sha256(bundle.manifest, bundle.manifest.graphs.at(graph)))) {
      problem = "is damaged, or was built from another graph";
    } else if (builder.substr(0, builder.find(".post")) != tensorrt) {  // as a wheel may be named
      problem = join({"was built by ", builder, ", but this library uses ", tensorrt});
    } else if (const auto built = describe(read_gpu(record["gpu"]));
               built != describe(device.gpu)) {
      problem =
          join({"was built for ", built, ", but GPU ", device.index, " is ", describe(device.gpu)});
    }
  } catch (const Malformed&) {
    problem = "is missing or damaged";
  }
  if (!problem.empty()) throw engine_needs_rebuild(bundle, graph, device, problem);
  return path;
}

int64_t scratch_bytes(const Bundle& bundle, const std::string& graph) {
  try {
    const Json record = Json::parse(File(bundle.path(graph + ".engine.json")).read_all());
    return record["scratch_bytes"].integer(0, INT64_MAX);
  } catch (const Malformed&) {  // an engine that is needed and missing is reported when it loads
    return 0;
  }
}

Error engine_needs_rebuild(const Bundle& bundle, const std::string& graph, const Device& device,
                           const std::string& problem) {
  return bundle_error({"The ", graph, " engine ", problem, ". Run `talkport build --device ",
                       device.index, "` on ", bundle.folder.u8string(), "."});
}

int choose_profile(const GraphSpec& graph, Extent extent) {
  const auto within = [](const std::array<int64_t, 3>& sizes, int64_t size) {
    return sizes[0] <= size && size <= sizes[2];
  };
  const auto distance = [&](const Profile& each) { return std::abs(each.batch[1] - extent.batch); };
  const Profile* best = nullptr;
  for (const Profile& profile : graph.profiles) {
    const bool admits =
        within(profile.batch, extent.batch) && within(profile.length, extent.length);
    if (admits && (!best || distance(profile) < distance(*best))) best = &profile;
  }
  if (!best) {
    throw bundle_error({graph.file, " has no profile for a batch of ", extent.batch,
                        " and a length of ", extent.length, ". Export again."});
  }
  return static_cast<int>(best - graph.profiles.data());
}

}  // namespace tp
