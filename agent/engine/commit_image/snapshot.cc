#include "agent/engine/commit_image/snapshot.h"

#include <archive_entry.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "agent/engine/commit_image/layer.h"
#include "agent/os/files.h"
#include "common/base/digest.h"
#include "common/base/status.h"
#include "common/base/text.h"

namespace buildml::agent {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kIndexType[] = "application/vnd.oci.image.index.v1+json";
constexpr char kManifestType[] = "application/vnd.oci.image.manifest.v1+json";
constexpr char kConfigType[] = "application/vnd.oci.image.config.v1+json";
constexpr char kGzipLayerType[] = "application/vnd.oci.image.layer.v1.tar+gzip";
constexpr char kZstdLayerType[] = "application/vnd.oci.image.layer.v1.tar+zstd";

Json Descriptor(const char* type, const std::string& digest, int64_t size) {
  return {{"mediaType", type}, {"digest", digest}, {"size", size}};
}

// The media type of a layer that begins with the bytes `start`. Null if it is not compressed.
const char* LayerType(absl::string_view start) {
  if (absl::StartsWith(start, "\x1f\x8b")) return kGzipLayerType;
  return absl::StartsWith(start, "\x28\xb5\x2f\xfd") ? kZstdLayerType : nullptr;
}

// Builds an image config from "docker image inspect". Empty settings are left out, because Docker
// pads the output with those of containers.
Json ConfigOfInspected(const Json& image) {
  Json config = {{"architecture", image.at("Architecture")},
                 {"os", image.at("Os")},
                 {"config", Json::object()},
                 {"rootfs", {{"type", "layers"}, {"diff_ids", Json::array()}}}};
  if (image.contains("Variant")) config["variant"] = image["Variant"];
  for (const auto& [key, value] : image.at("Config").items()) {
    // NOLINTNEXTLINE(readability-container-size-empty): a JSON string is never empty().
    if (!value.empty() && value != "" && value != false) config["config"][key] = value;
  }
  return config;
}

// Runs `work`, and turns the exception that nlohmann::json throws on malformed input into an error.
absl::Status CatchJsonErrors(const std::function<absl::Status()>& work) {
  try {
    return work();
  } catch (const Json::exception& error) {
    return absl::DataLossError("the engine's image is malformed: " + Printable(error.what()));
  }
}

class Assembler {
 public:
  explicit Assembler(const Snapshot& snapshot)
      : snapshot_(snapshot), blobs_(snapshot.layout / "blobs" / "sha256") {}

  absl::Status Run(EntryReader& saved) {
    RETURN_IF_ERROR(MakeDirectories(blobs_));
    RETURN_IF_ERROR(MakeDirectories(snapshot_.scratch));
    RETURN_IF_ERROR(Unpack(saved));
    RETURN_IF_ERROR(FindImages());
    if (changes_.empty()) return Assemble(nullptr);
    ASSIGN_OR_RETURN(const Path path, Find(changes_));
    ASSIGN_OR_RETURN(EntryReader changes, EntryReader::OfFile(path, snapshot_.cancelled));
    return Assemble(&changes);
  }

  absl::Status RunFlat(EntryReader& exported, const std::string& inspected) {
    RETURN_IF_ERROR(MakeDirectories(blobs_));
    config_ = ConfigOfInspected(Json::parse(inspected).at(0));
    return Assemble(&exported);
  }

 private:
  absl::Status Assemble(EntryReader* changes) {
    // The new layer is written first, because it may be refused, as for holding a secret.
    const auto write = [&](const ByteSink& sink) { return WriteLayer(changes, sink); };
    ASSIGN_OR_RETURN(const Blob added, WriteGzipBlob(blobs_, write));
    Json layers = Json::array();
    for (const std::string& name : base_layers_) {
      ASSIGN_OR_RETURN(Json layer, KeepLayer(name));
      layers.push_back(std::move(layer));
    }
    layers.push_back(Descriptor(kGzipLayerType, added.digest, added.size));
    AmendConfig(added);
    RETURN_IF_ERROR(CheckConfig());
    return WriteIndex(layers);
  }

  // Extracts every file to the scratch folder, named by its digest. None can be skipped, because
  // the manifest that says which are needed comes last.
  absl::Status Unpack(EntryReader& saved) {
    while (true) {
      ASSIGN_OR_RETURN(archive_entry* const entry, saved.Next());
      if (entry == nullptr) return absl::OkStatus();
      const Path name = archive_entry_pathname(entry);
      if (const char* target = archive_entry_symlink(entry); target != nullptr) {
        links_[name] = (name.parent_path() / target).lexically_normal();
      } else if (archive_entry_filetype(entry) == AE_IFREG) {
        ASSIGN_OR_RETURN(files_[name], UnpackFile(saved));
      }
    }
  }

  absl::StatusOr<Path> UnpackFile(EntryReader& saved) const {
    const Path partial = snapshot_.scratch / "partial";
    ASSIGN_OR_RETURN(const Fd file, OpenToOverwrite(partial));
    Sha256 digest;
    RETURN_IF_ERROR(saved.Read([&](absl::string_view bytes) {
      digest.Update(bytes);
      return WriteAll(file.get(), bytes);
    }));
    Path path = snapshot_.scratch / digest.Finish();
    RETURN_IF_ERROR(Rename(partial, path));
    return path;
  }

  absl::StatusOr<Path> Find(const std::string& name) const {
    const auto link = links_.find(name);
    const auto file = files_.find(link == links_.end() ? name : link->second);
    if (file != files_.end()) return file->second;
    return absl::NotFoundError("the saved image lacks " + Printable(name));
  }

  absl::StatusOr<Json> ReadJson(const std::string& name) const {
    ASSIGN_OR_RETURN(const Path path, Find(name));
    ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    return Json::parse(text);
  }

  absl::Status FindImages() {
    ASSIGN_OR_RETURN(Json images, ReadJson("manifest.json"));
    const auto is_new = [this](Json& image) {
      const Json& tags = image["RepoTags"];
      return std::find(tags.begin(), tags.end(), snapshot_.tag) != tags.end();
    };
    const auto made = std::find_if(images.begin(), images.end(), is_new);
    const auto base = std::find_if_not(images.begin(), images.end(), is_new);
    if (made == images.end() || base == images.end()) {
      return absl::DataLossError("the engine did not save both the job's image and the new one");
    }
    ASSIGN_OR_RETURN(config_, ReadJson(base->at("Config")));
    base_layers_ = base->at("Layers").get<std::vector<std::string>>();
    // An engine may add no layer for a container that changed nothing.
    const Json& layers = made->at("Layers");
    if (layers.size() == base_layers_.size() + 1) changes_ = layers.back();
    if (layers.size() == base_layers_.size() || !changes_.empty()) return absl::OkStatus();
    return absl::DataLossError("the engine's new image is not the job's image and one more layer");
  }

  absl::Status WriteLayer(EntryReader* changes, const ByteSink& sink) {
    LayerWriter layer(sink, snapshot_.workdir, snapshot_.open_workspace != nullptr,
                      snapshot_.mounts, snapshot_.secrets);
    if (changes != nullptr) RETURN_IF_ERROR(layer.AddChanges(*changes));
    if (snapshot_.open_workspace) {
      ASSIGN_OR_RETURN(EntryReader workspace, snapshot_.open_workspace());
      ASSIGN_OR_RETURN(workspace_has_files_, layer.AddWorkspace(workspace));
    }
    return layer.Close();
  }

  absl::StatusOr<Json> KeepLayer(const std::string& name) {
    ASSIGN_OR_RETURN(const Path path, Find(name));
    // An image may have one layer twice.
    if (!kept_.contains(path)) {
      ASSIGN_OR_RETURN(kept_[path], MoveToBlobs(path));
    }
    return kept_[path];
  }

  absl::StatusOr<Json> MoveToBlobs(const Path& path) const {
    ASSIGN_OR_RETURN(const Fd file, OpenToRead(path));
    ASSIGN_OR_RETURN(const std::string start, ReadAt(file.get(), 0, 4));
    if (const char* type = LayerType(start); type != nullptr) {
      ASSIGN_OR_RETURN(const int64_t size, FileSize(file.get()));
      RETURN_IF_ERROR(Rename(path, blobs_ / path.filename()));
      return Descriptor(type, "sha256:" + path.filename().string(), size);
    }
    const auto copy = [&](const ByteSink& sink) {
      return StreamFile(file.get(), 0, [&](absl::string_view bytes) {
        return snapshot_.cancelled() ? absl::CancelledError("cancelled") : sink(bytes);
      });
    };
    ASSIGN_OR_RETURN(const Blob blob, WriteGzipBlob(blobs_, copy));
    RETURN_IF_ERROR(RemoveTree(path));
    return Descriptor(kGzipLayerType, blob.digest, blob.size);
  }

  void AmendConfig(const Blob& added) {
    const std::string created =
        absl::FormatTime("%Y-%m-%dT%H:%M:%SZ", snapshot_.created, absl::UTCTimeZone());
    config_["created"] = created;
    config_["rootfs"]["diff_ids"].push_back(added.uncompressed_digest);
    // Extends the history only if there is one, because it must account for every layer or for
    // none.
    if (!config_.value("history", Json()).empty()) {
      config_["history"].push_back({{"created", created}, {"created_by", "commit_image"}});
    }
    if (!snapshot_.open_workspace) return;
    config_["config"]["WorkingDir"] = snapshot_.workdir;
    LabelWorkspaces(config_["config"]);
  }

  void LabelWorkspaces(Json& settings) const {
    Json labels = settings.value("Labels", Json());
    const std::string before = labels.contains(kWorkspaceLabel) ? labels[kWorkspaceLabel] : "";
    if (before.empty() && !workspace_has_files_) return;
    std::set<std::string> paths = absl::StrSplit(before, ':', absl::SkipEmpty());
    for (const std::string& path : HiddenWorkspaces(before, snapshot_.workdir)) paths.erase(path);
    if (workspace_has_files_) paths.insert(snapshot_.workdir);
    settings["Labels"][kWorkspaceLabel] = absl::StrJoin(paths, ":");
  }

  absl::Status CheckConfig() const {
    const Json texts = config_.flatten();
    for (const auto& [place, value] : texts.items()) {
      const std::string secret = snapshot_.secrets.FindIn(
          absl::StrCat(place, "=", value.is_string() ? value.get<std::string>() : ""));
      if (secret.empty()) continue;
      return absl::InvalidArgumentError(absl::StrCat(
          "the config of the job's image holds the secret ", secret, " at ", Printable(place)));
    }
    return absl::OkStatus();
  }

  absl::StatusOr<Json> WriteJsonBlob(const char* type, const Json& json) const {
    const std::string text = json.dump();
    const std::string hex = Sha256Hex(text);
    RETURN_IF_ERROR(WriteFile(blobs_ / hex, text));
    return Descriptor(type, "sha256:" + hex, std::ssize(text));
  }

  absl::Status WriteIndex(const Json& layers) const {
    ASSIGN_OR_RETURN(const Json config, WriteJsonBlob(kConfigType, config_));
    const Json image = {
        {"schemaVersion", 2}, {"mediaType", kManifestType}, {"config", config}, {"layers", layers}};
    ASSIGN_OR_RETURN(const Json manifest, WriteJsonBlob(kManifestType, image));
    const Json index = {
        {"schemaVersion", 2}, {"mediaType", kIndexType}, {"manifests", Json::array({manifest})}};
    RETURN_IF_ERROR(
        WriteFile(snapshot_.layout / "oci-layout", R"({"imageLayoutVersion":"1.0.0"})"));
    return WriteFile(snapshot_.layout / "index.json", index.dump());
  }

  const Snapshot& snapshot_;
  const Path blobs_;
  // The extracted files, by their names in the saved archive.
  std::map<std::string, Path> files_;
  std::map<std::string, std::string> links_;
  std::vector<std::string> base_layers_;
  std::string changes_;

  Json config_;
  std::map<Path, Json> kept_;
  bool workspace_has_files_ = false;
};

}  // namespace

absl::Status WriteSnapshot(EntryReader& saved, const Snapshot& snapshot) {
  return CatchJsonErrors([&] { return Assembler(snapshot).Run(saved); });
}

absl::Status WriteFlatSnapshot(EntryReader& exported, const std::string& inspected,
                               const Snapshot& snapshot) {
  return CatchJsonErrors([&] { return Assembler(snapshot).RunFlat(exported, inspected); });
}

std::vector<std::string> HiddenWorkspaces(const std::string& label, const std::string& workdir) {
  std::vector<std::string> paths = absl::StrSplit(label, ':', absl::SkipEmpty());
  std::erase_if(paths, [&workdir](const std::string& path) {
    return !absl::StartsWith(path + "/", workdir + "/");
  });
  return paths;
}

}  // namespace buildml::agent
