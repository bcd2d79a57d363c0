#include "launcher/parse/source_scan.h"

#include "tests/support/testing.h"

namespace buildml::launcher {
namespace {

TEST_CASE("a scan finds the headers that are included and those that are tested for") {
  const SourceScan scan = ScanSource(
      "#include <a.h>\r\n  #  include_next \\\n \"b.h\"\n// We include <c.h>.\n"
      "#if defined(__has_include) && __has_include ( <d.h> )\n"
      "#define LIB_HAS_INCLUDE(x) \\\n  __has_include(x)\n"
      "#define HAVE_E LIB_HAS_INCLUDE(<e.h>)\n");
  CHECK(scan.headers == std::vector<SoughtHeader>{
                            {"a.h"}, {"b.h", true}, {"d.h", false, true}, {"e.h", false, true}});
  CHECK_FALSE(scan.is_opaque);
  CHECK_FALSE(scan.has_computed_include);
  CHECK(ScanSource("#include NAME\n").has_computed_include);
}

TEST_CASE("a file is opaque if its text does not show what it depends on") {
  const char* text =
      GENERATE("#if __has_include(NAME)\n", "#define HAS(x) __has_include(x)\n",
               "#define HAS __has_include\n", "#define HAVE __has_include(\"a.h\")\n",
               "char* t = __TIME__;", "#embed \"a.bin\"\n", "#if __has_embed(<a.bin>)\n");
  CAPTURE(text);
  CHECK(ScanSource(text).is_opaque);
}

}  // namespace
}  // namespace buildml::launcher
