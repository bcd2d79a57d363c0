#include "client/commands/secrets.h"

#include <fcntl.h>

#include <cstdlib>

#include "client/commands/commands.h"
#include "tests/support/testing.h"

namespace buildml::client {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

absl::StatusOr<std::string> Read(const Fd& input) {
  const Fd nowhere = Ok(OpenFile("/dev/null", O_WRONLY));
  Console console(nowhere.get(), nowhere.get());
  return ReadSecretValue(input.get(), "KEY", console);
}

absl::StatusOr<std::string> Redirected(const std::string& bytes) {
  const TempDir folder = Ok(TempDir::Create());
  testing::PutFile(folder.path() / "in", bytes);
  return Read(Ok(OpenFile(folder.path() / "in", O_RDONLY)));
}

absl::StatusOr<std::string> Typed(const std::string& keys) {
  const Fd keyboard(posix_openpt(O_RDWR | O_NOCTTY));
  REQUIRE(unlockpt(keyboard.get()) == 0);
  const Fd terminal = Ok(OpenFile(ptsname(keyboard.get()), O_RDWR | O_NOCTTY));
  Ok(WriteAll(keyboard.get(), keys));
  return Read(terminal);
}

TEST_CASE("a secret from standard input loses one final line feed and nothing else") {
  CHECK(Ok(Redirected(" a\nb \n\n")) == " a\nb \n");
  CHECK(Ok(Redirected(std::string("\0\xff", 2))) == std::string("\0\xff", 2));
  CHECK(Ok(Redirected(std::string(65536, 'x') + "\n")).size() == 65536);
  CHECK_THAT(ErrorOf(Redirected(std::string(70000, 'x'))), Has("larger than 64 KiB"));
  CHECK_THAT(ErrorOf(Redirected("\n")), Has("no value was given"));
}

TEST_CASE("a terminal gives a secret of one line") {
  CHECK(Ok(Typed("open sesame\n")) == "open sesame");
  CHECK_THAT(ErrorOf(Typed("first\nsecond\n")), Has("--from-file"));
}

TEST_CASE("a value written after the secret's name is refused, and not repeated") {
  Console console;
  CHECK_THAT(ErrorOf(SecretSetCommand({.name = "KEY=sesame"}, console)),
             Has("standard input") && !Has("sesame"));
}

}  // namespace
}  // namespace buildml::client
