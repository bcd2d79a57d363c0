#include <elf.h>

#include <random>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/wheel/entry_reader.h"
#include "common/wheel/wheel.h"
#include "tests/common/wheel/samples/samples.h"
#include "tests/support/testing.h"

namespace buildml::wheel {
namespace {

using samples::Bundle;
using samples::Elf;
using samples::Fatbin;
using samples::File;
using samples::kFileName;
using samples::Library;
using samples::Little;
using samples::MemorySource;
using samples::Noise;
using samples::PackedBundle;
using samples::WheelFiles;
using samples::Zip;
using testing::ErrorOf;
using testing::Has;
using testing::Ok;

constexpr size_t kMebibyte = size_t{1} << 20;

Report ReportOn(const std::vector<File>& files, const std::string& name = kFileName) {
  return Ok(Inspect(name, MemorySource(Zip(files))));
}

std::string ProblemsOf(const std::vector<File>& files, const std::string& name = kFileName) {
  return absl::StrJoin(ReportOn(files, name).problems, "\n");
}

std::string Refusal(const std::string& zip) {
  const absl::StatusOr<Report> report = Inspect(kFileName, MemorySource(zip));
  CHECK(absl::IsInvalidArgument(report.status()));
  return ErrorOf(report);
}

std::vector<File> WithLibrary(const std::vector<File>& sections) {
  return WheelFiles({{"demo/lib.so", Elf({.sections = sections})}});
}

std::string CodeOf(const std::vector<File>& sections) {
  const Report report = ReportOn(WithLibrary(sections));
  CAPTURE(report.problems);
  CHECK(report.problems.empty());
  return absl::StrJoin(report.gpu_code, " ");
}

std::string PlatformProblems(const Library& library, const std::string& platform) {
  return ProblemsOf(WheelFiles({{"lib.so", Elf(library)}}, platform),
                    "demo-1.0-py3-none-" + platform + ".whl");
}

TEST_CASE("every style of ZIP file gives the same report") {
  const samples::ZipStyle style{GENERATE(false, true), GENERATE(false, true),
                                GENERATE(false, true)};
  if (style.descriptors && !style.deflated) {
    CHECK_THAT(Refusal(Zip(WheelFiles({}), style)), Has("only for a deflated file"));
    return;
  }
  const std::string library = Elf({.needs = {"GLIBC_2.2.5", "GLIBC_2.17", "GLIBC_2.4", "GCC_3.0"},
                                   .sections = {{".nv_fatbin", Fatbin({"sm_80"})}}});
  const std::string zip =
      Zip(WheelFiles({{"demo/", ""}, {"demo/e", ""}, {"demo/l", library}}), style);
  const Report report = Ok(Inspect(kFileName, MemorySource(zip)));
  CAPTURE(report.problems);
  CHECK(report.problems.empty());
  CHECK(report.files == 5);
  CHECK(report.glibc == "2.17");
  REQUIRE(report.binaries.size() == 1);
  CHECK(report.binaries[0].machine == "x86_64");
  CHECK(report.binaries[0].gpu_code == std::vector<std::string>{"sm_80"});
  CHECK(Ok(ReadMetadata(MemorySource(zip))).Get("Name") == "demo");
}

TEST_CASE("the file name must agree with what is inside") {
  const std::vector<File> files = WheelFiles({}, "any");
  CHECK(ProblemsOf(files, "Demo-1-py3-none-any.whl").empty());
  CHECK_THAT(ProblemsOf(files, "other-1.0-py3-none-any.whl"),
             Has("name \"other\", but METADATA has name \"demo\"") &&
                 Has("the folder inside is demo-1.0.dist-info"));
  CHECK_THAT(ProblemsOf(files, "demo-1.0+cu128-py3-none-any.whl"),
             Has("version \"1.0+cu128\", but METADATA has version \"1.0\""));
  CHECK_THAT(ProblemsOf(files, "demo-1.0-py2.py3-none-any.whl"),
             Has("but WHEEL has tags \"py3-none-any\""));
  CHECK_THAT(ProblemsOf(files, "demo-1.0-2-py3-none-any.whl"), Has("WHEEL has no build tag"));
  CHECK_THAT(ProblemsOf(files, "demo.whl"), Has("the file name is not a wheel's"));
  CHECK_THAT(ProblemsOf(WheelFiles({{"demo-1.0.dist-info/WHEEL", "Wheel-Version: 2.0\n"}})),
             Has("installers need 1.x") && Has("WHEEL has no tags"));
  CHECK_THAT(ProblemsOf(WheelFiles({{"demo-1.0.dist-info/METADATA", "Name: demo\nName: b\n"}})),
             Has("no Metadata-Version") && Has("more than one Name") && Has("has no version"));
}

TEST_CASE("every file must be as RECORD says") {
  std::vector<File> files = WheelFiles({{"a.py", "one"}});
  std::string& record = files.back().content;
  SECTION("changed") {
    files[0].content = "three";
    CHECK_THAT(ProblemsOf(files),
               Has("a.py has the hash sha256=") && Has("a.py has 5 bytes, but RECORD says 3"));
  }
  SECTION("added and removed") {
    files[0].path = "b\x1b.py";
    CHECK(ProblemsOf(files) ==
          "\"b\\x1b.py\" is not a plain path inside the wheel\n"
          "a.py is in RECORD, but not in the wheel\nb\\x1b.py is not in RECORD");
  }
  SECTION("weakly hashed") {
    record.replace(record.find("sha256"), 6, "md5");
    CHECK_THAT(ProblemsOf(files), Has("must be sha256 or stronger"));
  }
  SECTION("listed again with no hash") {
    record += "a.py,,\n";
    CHECK_THAT(ProblemsOf(files), Has("two hashes") && Has("a.py has no hash"));
  }
  SECTION("quoted, with CRLF, and signed") {
    files[0].path = "a,\"b\".py";
    record = absl::StrReplaceAll(record, {{"a.py", R"("a,""b"".py")"}, {"\n", "\r\n"}});
    files.push_back({"demo-1.0.dist-info/RECORD.jws", "{}"});
    CHECK(ProblemsOf(files).empty());
  }
  SECTION("not CSV") {
    record += GENERATE(std::string("\n"), std::string("a,b\n"), std::string("a,b,-1\n"),
                       std::string("\"a,b,1\n"), std::string(9000, 'a') + ",b,1\n");
    CHECK(Refusal(Zip(files)) == "line 5 of RECORD is not PATH,HASH,SIZE");
  }
  SECTION("wrong throughout") {
    for (int i = 0; i < 60; ++i) files.push_back({std::to_string(i), ""});
    CHECK(ReportOn(files).problems.back() == "and 10 more");
  }
}

TEST_CASE("a path may not leave the wheel") {
  const char* path = GENERATE("../a", "/etc/a", "a/../../b", "a\\b");
  CHECK_THAT(ProblemsOf(WheelFiles({{path, ""}})), Has("is not a plain path"));
}

TEST_CASE("binaries must run on every platform that the name promises") {
  const Library library{.needs = {"GLIBC_2.28", "GLIBC_2.3.4", "GLIBCXX_3.4.30"}};
  CHECK(PlatformProblems(library, "manylinux_2_28_x86_64").empty());
  CHECK(PlatformProblems(library, "linux_x86_64").empty());
  CHECK(
      PlatformProblems(library, "manylinux_2_31_x86_64.manylinux2014_x86_64") ==
      "lib.so needs glibc 2.28, but the platform tag manylinux2014_x86_64 promises to run on 2.17");
  CHECK(PlatformProblems(library, "manylinux_2_28_aarch64") ==
        "lib.so is built for x86_64, but the platform tag is manylinux_2_28_aarch64");
  CHECK_THAT(PlatformProblems(library, "musllinux_1_2_x86_64"), Has("needs glibc 2.28"));
  CHECK_THAT(PlatformProblems(library, "any"), Has("is built for Linux on x86_64"));
  CHECK_THAT(PlatformProblems({.needs = {"GLIBC_ABI_DT_RELR"}}, "manylinux_2_35_x86_64"),
             Has("needs glibc 2.36"));
  CHECK_THAT(PlatformProblems({EM_386, false, false, {"GLIBC_2.7"}}, "manylinux1_i686"),
             Has("needs glibc 2.7"));
  CHECK_THAT(PlatformProblems({EM_S390, true, true, {"GLIBC_2.18"}}, "manylinux2014_s390x"),
             Has("needs glibc 2.18"));
  CHECK(PlatformProblems({.machine = EM_BPF}, "any").empty());
}

TEST_CASE("a real program needs the same glibc with its sections and without") {
  std::string program = Ok(ReadFile("/bin/sh"));
  const std::string glibc = ReportOn(WheelFiles({{"sh", program}})).glibc;
  CHECK_THAT(glibc, Has("2."));
  program.replace(offsetof(Elf64_Ehdr, e_shoff), 8, Little(0, 8));
  CHECK(ReportOn(WheelFiles({{"sh", program}})).glibc == glibc);
}

TEST_CASE("only code in the sections that a GPU's runtime loads counts") {
  CHECK(
      CodeOf({{".rodata", Fatbin({"sm_70"}) + Bundle({"gfx906"}) + "CCOB __CLANG_OFFLOAD_BUNDLE__"},
              {".nv_fatbin", Fatbin({"sm_80", "compute_90"}) + Fatbin({}) + std::string(8, '\0') +
                                 Fatbin({"sm_90a", "sm_100f"}, Fatbin({"sm_75"}))},
              {".data", Fatbin({"sm_72"})}}) == "compute_90 sm_100f sm_80 sm_90a");
  CHECK(CodeOf({{".hip_fatbin", Bundle({"gfx90a:xnack-", "gfx1030"}) + std::string(99, '\0') +
                                    Bundle({"gfx11-generic"}) + Bundle({"gfx908"}, "")}}) ==
        "gfx1030 gfx11-generic gfx90a");
}

TEST_CASE("compressed ROCm code is read in every version and method") {
  const int version = GENERATE(1, 2, 3);
  const bool zstd = GENERATE(false, true);
  CHECK(CodeOf({{".hip_fatbin", PackedBundle(Bundle({"gfx942"}, Noise(200'000)), version, zstd) +
                                    PackedBundle(Bundle({"gfx950"}), version, zstd)}}) ==
        "gfx942 gfx950");
}

TEST_CASE("code is found wherever the pieces of the stream are cut") {
  for (const size_t edge : {size_t{16} << 10, kMebibyte}) {
    for (size_t before = 0; before < 80; before += edge == kMebibyte ? 19 : 1) {
      const File padding{".text", std::string(edge - sizeof(Elf64_Ehdr) - before, 'x')};
      const auto code_of = [&](const File& section) {
        const std::string zip = Zip(WithLibrary({padding, section}), {.deflated = false});
        return absl::StrJoin(Ok(Inspect(kFileName, MemorySource(zip))).gpu_code, " ");
      };
      CHECK(code_of({".nv_fatbin", Fatbin({"sm_90"})}) == "sm_90");
      CHECK(code_of({".hip_fatbin", Bundle({"gfx942"})}) == "gfx942");
    }
  }
}

TEST_CASE("files of GPU code count, and other files that hold its bytes do not") {
  std::string object = Elf({.machine = EM_AMDGPU});
  object.replace(offsetof(Elf64_Ehdr, e_flags), 4, Little(0x54c, 4));
  const Report report = ReportOn(WheelFiles(
      {{"a.fatbin", Fatbin({"sm_89"})}, {"b.hsaco", object}, {"c.txt", Fatbin({"sm_70"})}}));
  CHECK(report.sound());
  CHECK(report.gpu_code == std::vector<std::string>{"gfx942", "sm_89"});
}

TEST_CASE("PTX of a separable compilation counts if every object has code for its GPU") {
  const File linked = {".nv_fatbin", Fatbin({"sm_75"})};
  const std::string runtime = Fatbin({"sm_75", "sm_121", "compute_121"});
  CHECK(CodeOf({linked, {"__nv_relfatbin", Fatbin({"sm_75"}) + runtime}}) == "sm_75");
  CHECK(CodeOf({linked, {"__nv_relfatbin", Fatbin({"compute_75"}) + Fatbin({"sm_75"})}}) ==
        "compute_75 sm_75");
  CHECK(CodeOf({linked, {"__nv_relfatbin", Fatbin({"compute_75"}) + Fatbin({"compute_80"})}}) ==
        "compute_80 sm_75");
}

TEST_CASE("a .ptx file counts for the target that it declares") {
  const Report report = ReportOn(WheelFiles(
      {{"a.ptx", "// .target sm_70\n/* * */ .version 8.0 // x\n.target debug, sm_90a\n\xff"},
       {"b.ptx", "A document about .target sm_75"},
       {"c.txt", ".version 8.0\n.target sm_80\n"}}));
  CHECK(report.gpu_code == std::vector<std::string>{"compute_90a"});
}

TEST_CASE("only the project's own libraries count") {
  const auto counts = [](const std::string& path, const std::string& project = "demo") {
    const std::string library = Elf({.sections = {{".nv_fatbin", Fatbin({"sm_80"})}}});
    const Report report = ReportOn(WheelFiles({{path, library}, {"kern/__init__.py", ""}}),
                                   project + "-1.0-py3-none-manylinux_2_28_x86_64.whl");
    CHECK(report.binaries.at(0).bundled == report.gpu_code.empty());
    return !report.gpu_code.empty();
  };
  for (const char* path :
       {"demo.libs/libother-0a1b2c3d.so.1", "demo/.libs/other-0a1b2c3d.so",
        "demo/lib/libother-0a1b2c3d.so", "demo/lib/libcublasLt.so.13", "libcudnn_ops_infer.so.8",
        "demo/librccl.so", "demo/lib/rocblas/library/Kernels.so-000-gfx942.hsaco"}) {
    CAPTURE(path);
    CHECK_FALSE(counts(path));
  }
  for (const char* path :
       {"demo/_C.so", "demo/lib/libother.so", "demo/libcublas_wrappers.so", "demo/.libs/libx.so",
        "demo.libs/libdemo_cuda-0a1b2c3d.so.1", "demo.libs/libkernels-0a1b2c3d.so"}) {
    CAPTURE(path);
    CHECK(counts(path));
  }
  CHECK(counts("nvidia/cublas/lib/libcublasLt.so.12", "nvidia_cublas_cu12"));
  CHECK(counts("torch/lib/libtorch_cuda.so", "torch"));
  CHECK_FALSE(counts("torch/lib/libcublas.so.12", "torch"));
  CHECK_FALSE(counts("torch_scatter.libs/libtorch_cuda-0a1b2c3d.so", "torch_scatter"));
}

TEST_CASE("the check of structure finds what installers refuse, and unpacks no library") {
  std::vector<File> files = WheelFiles({{"a.so", "one"}, {"a.so/b", ""}});
  files[0].content = "two";
  CHECK(Ok(CheckStructure(kFileName, MemorySource(Zip(files)))) ==
        std::vector<std::string>{"\"a.so\" is both a file and a folder"});
}

TEST_CASE("damaged binaries are named") {
  const std::string fatbin = Fatbin({"sm_80"});
  CHECK(ProblemsOf(WithLibrary({{".nv_fatbin", fatbin + fatbin.substr(0, 60)}})) ==
        "demo/lib.so has CUDA code that is damaged, or in an unknown format");
  const std::string packed = PackedBundle(Bundle({"gfx942"}), 2, true);
  for (const size_t at : {4, 24}) {
    CHECK_THAT(ProblemsOf(WithLibrary({{".hip_fatbin", std::string(packed).replace(at, 1, "\t")}})),
               Has("ROCm code that is damaged"));
  }
  CHECK_THAT(ProblemsOf(WheelFiles({{"a.so", Elf({}).substr(0, 100)}})),
             Has("a.so is a damaged ELF file"));
}

TEST_CASE("rules name what is missing") {
  const Report report = ReportOn(WithLibrary({{".nv_fatbin", Fatbin({"sm_90", "sm_100f"})}}));
  CHECK(Violations(report, {{"sm_90", "sm_100"}, report.size}).empty());
  CHECK(
      Violations(report, {.gpu_archs = {"compute_90", "sm_90", "sm_90a"}}) ==
      std::vector<std::string>{"it lacks GPU code for compute_90, sm_90a (it has sm_100f, sm_90)"});
  CHECK_THAT(Violations(report, {.max_size = report.size - Bytes(1)}).at(0),
             Has("1 B over the max_size"));
}

TEST_CASE("a wheel cut short anywhere is refused") {
  const std::string zip = Zip(WheelFiles({}), {.zip64 = GENERATE(false, true)});
  for (size_t size = 0; size < zip.size(); ++size) {
    CHECK_THAT(Refusal(zip.substr(0, size)), Has("truncated"));
  }
}

TEST_CASE("no changed byte of a file's name or data goes unseen") {
  const std::string content = "some text, some text, and some more";
  const std::string zip = Zip(WheelFiles({{"a.py", content}}), {.deflated = GENERATE(false, true)});
  for (size_t at = zip.find("a.py"); at < zip.find("PK\3\4", 1); ++at) {
    std::string damaged = zip;
    damaged[at] = static_cast<char>(~damaged[at]);
    CHECK_THAT(Refusal(damaged), Has("a.py is corrupt"));
  }
}

TEST_CASE("a ZIP file that installers could read in two ways is refused") {
  const std::string zip = Zip(WheelFiles({{"a", "1"}}));
  CHECK_THAT(Refusal("#!/bin/sh\n" + zip), Has("bytes were lost or added"));
  CHECK_THAT(Refusal(zip + "more"), Has("does not end with a ZIP directory"));
  CHECK(Refusal(Zip(WheelFiles({{"a", "1"}, {"a", "2"}}))) == "it holds a twice");
  CHECK_THAT(Refusal(Zip(WheelFiles({{"b-1.dist-info/x", ""}}))), Has("two .dist-info folders"));
  CHECK(Refusal(Zip({{"a", "1"}})) == "it has no .dist-info folder");
  CHECK_THAT(Refusal(Zip({{"demo-1.0.dist-info/x", ""}})), Has("METADATA is missing"));
}

TEST_CASE("an exploding wheel is refused before it is unpacked") {
  std::string zip = Zip(WheelFiles({{"a", std::string(100'000, '\0')}, {"b", ""}}));
  const size_t first = zip.find("PK\1\2");
  const auto claim = [&](uint64_t size) {
    return zip.replace(22, 4, Little(size, 4)).replace(first + 24, 4, Little(size, 4));
  };
  SECTION("that says how large it is") { CHECK_THAT(Refusal(claim(0xF0000000)), Has("ZIP bomb")); }
  SECTION("that lies") { CHECK_THAT(Refusal(claim(10)), Has("unpacks to more bytes")); }
  SECTION("whose entries share their data") {
    zip.replace(zip.find("PK\1\2", first + 1) + 42, 4, Little(0, 4));
    CHECK_THAT(Refusal(zip), Has("overlaps"));
  }
  SECTION("with endless metadata") {
    CHECK_THAT(Refusal(Zip(WheelFiles({{"demo-1.0.dist-info/WHEEL", std::string(9 << 20, 'a')}}))),
               Has("WHEEL is larger than 8 MiB"));
  }
}

TEST_CASE("a large library is read once, and a source's error is not blamed on the wheel") {
  const std::string library =
      Elf({.needs = {"GLIBC_2.28"},
           .sections = {{".nv_fatbin", Fatbin({"sm_80", "sm_90"}, Noise(6 * kMebibyte))}}});
  const std::string zip = Zip(WheelFiles({{"lib.so", library}}), {.deflated = false});
  Source source = MemorySource(zip);
  size_t total = 0;
  size_t most = zip.size() + 2 * kMebibyte;
  source.read = [&](int64_t offset, size_t count) -> absl::StatusOr<std::string> {
    total += count;
    if (total > most) return absl::UnavailableError("the store is away");
    return zip.substr(offset, count);
  };
  CHECK(Ok(Inspect(kFileName, source)).glibc == "2.28");
  total = 0;
  most = zip.size() / 2;
  CHECK(absl::IsUnavailable(Inspect(kFileName, source).status()));
  int asked = 0;
  CHECK(absl::IsCancelled(
      Inspect(kFileName, MemorySource(zip), [&] { return ++asked > 12; }).status()));
}

TEST_CASE("any part of an entry can be read again") {
  const std::string content = Noise(3 * kMebibyte + 1000);
  const std::string zip = Zip({{"a", content}}, {.deflated = GENERATE(false, true)});
  const Source source = MemorySource(zip);
  ZipInput input(source, {});
  const std::vector<ZipEntry> entries = Ok(ReadZipDirectory(input));
  EntryReader reader = Ok(EntryReader::Open(input, entries.at(0)));
  size_t total = 0;
  while (const size_t size = Ok(reader.Next()).size()) total += size;
  REQUIRE(total == content.size());
  std::mt19937 random(7);
  for (int i = 0; i < 30; ++i) {
    const size_t offset = (1 + random() % 3) * kMebibyte - 500 + random() % 1000;
    CHECK((Ok(reader.ReadAt(offset, 500)) == content.substr(offset, 500)));
  }
}

}  // namespace
}  // namespace buildml::wheel
