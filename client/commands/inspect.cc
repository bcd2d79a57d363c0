// The `inspect` command.

#include "client/commands/commands.h"
#include "client/report/wheels.h"
#include "client/terminal/interrupt.h"
#include "common/base/status.h"
#include "common/wheel/gpu_arch.h"
#include "common/wheel/wheel.h"

namespace buildml::client {
namespace {

absl::StatusOr<Inspected> InspectFile(const Path& path, const wheel::Rules& rules) {
  ASSIGN_OR_RETURN(const Fd file, OpenSeekable(path));
  ASSIGN_OR_RETURN(const wheel::Source source, wheel::FileSource(file.get()));
  Inspected inspected{.file_name = path.filename().string(),
                      .report = {.size = Bytes(source.size)}};
  absl::StatusOr<wheel::Report> report = wheel::Inspect(inspected.file_name, source, Interrupted);
  if (absl::IsInvalidArgument(report.status())) {
    inspected.problems.emplace_back(report.status().message());
    return inspected;
  }
  ASSIGN_OR_RETURN(inspected.report, std::move(report));
  inspected.readable = true;
  inspected.problems = wheel::Violations(inspected.report, rules);
  return inspected;
}

absl::StatusOr<Exit> InspectCommand(const Options& options, const wheel::Rules& rules,
                                    Console& console) {
  ASSIGN_OR_RETURN(const Inspected inspected, InspectFile(options.file, rules));
  console.Print(options.json ? InspectedJson(inspected).Document()
                             : InspectedText(inspected, console.GetCanvas()));
  return inspected.problems.empty() ? Exit::kSuccess : Exit::kRunFailed;
}

}  // namespace

void AddInspectCommand(const Command& root, Options& options) {
  const auto rules = std::make_shared<wheel::Rules>();
  const Command inspect = root.Add("inspect", "Check a wheel and list its GPU code, with no server",
                                   Bind(InspectCommand, options, rules));
  inspect.Text("WHEEL", "", options.file, "The .whl file").Required();
  inspect.Parsed("--gpu-archs", "LIST", rules->gpu_archs, wheel::ParseGpuArchs,
                 "Fail unless it has code for each, as in \"8.0;9.0+PTX\" or gfx942");
  inspect.Parsed("--max-size", "SIZE", rules->max_size, ParseBytes, "Fail if it is larger");
  inspect.Switch("--json", options.json, "Print JSON");
}

}  // namespace buildml::client
