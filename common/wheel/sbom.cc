#include "common/wheel/sbom.h"

#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/base/json_members.h"
#include "common/base/percent.h"
#include "common/base/status.h"
#include "common/base/text.h"
#include "common/wheel/pattern.h"

namespace buildml::wheel {
namespace {

using SbomJson = nlohmann::ordered_json;

// Matches a shared library's file name, with or without the hash that auditwheel adds. The groups
// are its name and the version after ".so".
const Pattern kSharedLibrary(R"((.+?)(?:-[0-9a-f]{8})*\.so(?:\.(\d[\w.]*))?)");

void AddProperty(SbomJson& owner, absl::string_view name, const std::string& value) {
  if (value.empty()) return;
  owner["properties"].push_back({{"name", absl::StrCat("buildml:", name)}, {"value", value}});
}

// Adds a hash that is written as in RECORD, if CycloneDX knows its algorithm.
void AddRecordHash(SbomJson& component, absl::string_view hash) {
  constexpr std::pair<const char*, const char*> kNames[] = {
      {"sha256", "SHA-256"},      {"sha384", "SHA-384"},    {"sha512", "SHA-512"},
      {"sha3_256", "SHA3-256"},   {"sha3_384", "SHA3-384"}, {"sha3_512", "SHA3-512"},
      {"blake2b", "BLAKE2b-512"},
  };
  const std::pair<absl::string_view, absl::string_view> parts = absl::StrSplit(hash, '=');
  std::string digest;
  if (!absl::WebSafeBase64Unescape(parts.second, &digest)) return;
  for (const auto& [in_record, name] : kNames) {
    if (parts.first != in_record) continue;
    component["hashes"].push_back({{"alg", name}, {"content", absl::BytesToHexString(digest)}});
  }
}

SbomJson BinaryComponent(const Binary& binary, const std::string& reference) {
  SbomJson component = {{"bom-ref", reference}, {"type", "file"}, {"name", binary.path}};
  std::string name;
  std::string version;
  if (binary.bundled &&
      kSharedLibrary.Matches(binary.path.substr(binary.path.rfind('/') + 1), &name, &version)) {
    component["type"] = "library";
    component["name"] = name;
    component["evidence"]["occurrences"].push_back({{"location", binary.path}});
  }
  if (!version.empty()) {
    // The number in a library's file name is often that of its ABI, and not of its release.
    component["version"] = version;
    const SbomJson method = {{"technique", "filename"}, {"confidence", 0.5}};
    component["evidence"]["identity"].push_back(
        {{"field", "version"}, {"methods", SbomJson::array({method})}});
  }
  AddRecordHash(component, binary.hash);
  AddProperty(component, "bundled", binary.bundled ? "true" : "false");
  AddProperty(component, "machine", binary.machine);
  AddProperty(component, "glibc", binary.glibc);
  for (const std::string& code : binary.gpu_code) AddProperty(component, "gpu_code", code);
  return component;
}

class SbomWriter {
 public:
  SbomWriter(const Report& report, const Metadata& metadata, absl::string_view sha256) {
    const std::string project = NormalizeProject(absl::StripAsciiWhitespace(metadata.Get("Name")));
    const std::string written(absl::StripAsciiWhitespace(metadata.Get("Version")));
    const absl::StatusOr<Version> parsed = Version::Parse(written);
    const std::string& version = parsed.ok() ? parsed->text() : written;
    project_purl_ = absl::StrCat("pkg:pypi/", PercentEncode(project), "@");
    wheel_ = {{"bom-ref", "wheel"},
              {"type", "library"},
              {"name", project},
              {"version", Shorten(version)},
              {"purl", project_purl_ + PercentEncode(version)}};
    wheel_["hashes"].push_back({{"alg", "SHA-256"}, {"content", std::string(sha256)}});
    if (const std::string license = metadata.Get("License-Expression"); !license.empty()) {
      wheel_["licenses"].push_back({{"expression", license}});
    }
    AddProperty(wheel_, "glibc", report.glibc);
    AddProperty(wheel_, "cuda", report.cuda.version);
    for (const std::string& code : report.gpu_code) AddProperty(wheel_, "gpu_code", code);
    if (report.unlisted_binaries > 0) {
      AddProperty(wheel_, "unlisted_binaries", absl::StrCat(report.unlisted_binaries));
    }
    for (const Binary& binary : report.binaries) {
      components_.push_back(BinaryComponent(binary, NextReference()));
    }
  }

  // Copies the packages that an SBOM inside the wheel names by a package URL, which is what
  // scanners look vulnerabilities up by.
  void AddPackagesOf(const EmbeddedSbom& embedded) {
    const nlohmann::json sbom = nlohmann::json::parse(embedded.text, nullptr, false);
    if (TextMember(sbom, "bomFormat") != "CycloneDX") {
      return AddProperty(wheel_, "unread_sbom", embedded.path);
    }
    std::vector<const nlohmann::json*> parents = {&sbom};
    for (size_t i = 0; i < parents.size(); ++i) {
      const auto children = parents[i]->find("components");
      if (children == parents[i]->end() || !children->is_array()) continue;
      for (const nlohmann::json& child : *children) {
        AddPackage(child, embedded.path);
        parents.push_back(&child);
      }
    }
  }

  std::string Finish(absl::string_view sha256) && {
    SbomJson sbom = {{"bomFormat", "CycloneDX"}, {"specVersion", "1.6"}};
    // A UUID of version 8, whose bits are the writer's to choose.
    sbom["serialNumber"] =
        absl::StrCat("urn:uuid:", sha256.substr(0, 8), "-", sha256.substr(8, 4), "-8",
                     sha256.substr(12, 3), "-8", sha256.substr(15, 3), "-", sha256.substr(18, 12));
    sbom["version"] = 1;
    sbom["metadata"]["tools"]["components"].push_back(
        {{"type", "application"}, {"name", "buildml"}});
    sbom["metadata"]["component"] = std::move(wheel_);
    SbomJson contents = SbomJson::array();
    for (const SbomJson& component : components_) contents.push_back(component["bom-ref"]);
    sbom["components"] = std::move(components_);
    sbom["dependencies"].push_back({{"ref", "wheel"}, {"dependsOn", std::move(contents)}});
    // Nothing in a wheel shows the code that was linked statically.
    sbom["compositions"].push_back(
        {{"aggregate", "unknown"}, {"assemblies", SbomJson::array({"wheel"})}});
    return sbom.dump(2, ' ', true, SbomJson::error_handler_t::replace) + "\n";
  }

 private:
  std::string NextReference() const { return absl::StrCat("component-", components_.size() + 1); }

  void AddPackage(const nlohmann::json& package, const std::string& path) {
    const std::string purl = TextMember(package, "purl");
    const std::string name = TextMember(package, "name");
    if (purl.empty() || name.empty()) return;
    // auditwheel lists the wheel itself, with "_" in its name.
    const bool is_the_wheel = NormalizeProject(purl).starts_with(NormalizeProject(project_purl_));
    if (is_the_wheel || !purls_.insert(purl).second) return;
    SbomJson component = {{"bom-ref", NextReference()}, {"type", "library"}, {"name", name}};
    if (const std::string version = TextMember(package, "version"); !version.empty()) {
      component["version"] = Shorten(version);
    }
    component["purl"] = purl;
    AddProperty(component, "declared_in", path);
    components_.push_back(std::move(component));
  }

  // The wheel's package URL, up to its version.
  std::string project_purl_;
  SbomJson wheel_;
  SbomJson components_ = SbomJson::array();
  std::set<std::string> purls_;
};

}  // namespace

absl::StatusOr<std::string> MakeSbom(const Report& report, const Source& source,
                                     absl::string_view sha256) {
  ASSIGN_OR_RETURN(const Metadata metadata, ReadMetadata(source));
  ASSIGN_OR_RETURN(const std::vector<EmbeddedSbom> embedded, ReadEmbeddedSboms(source));
  SbomWriter writer(report, metadata, sha256);
  for (const EmbeddedSbom& sbom : embedded) writer.AddPackagesOf(sbom);
  return std::move(writer).Finish(sha256);
}

}  // namespace buildml::wheel
