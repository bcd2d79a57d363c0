// Shell scripts: putting values in them safely, and finding what they need.

#ifndef CLIENT_IMPORT_SCRIPT_H_
#define CLIENT_IMPORT_SCRIPT_H_

#include <set>
#include <string>

#include "absl/strings/string_view.h"
#include "client/import/step.h"
#include "client/import/term.h"
#include "client/import/translation.h"

namespace buildml::importer {

// `text` as one word of a shell command.
std::string ShellWord(absl::string_view text);

bool HasPipe(const std::string& script);

// Sets `step.run` to `script`, for buildml's own shell. Other CI systems paste values into a
// script's text. Here each value that is not trusted goes into `step.env`, and the script reads the
// variable in the way that suits the quotes around it. Returns false, and changes nothing, if a
// value stands where no variable can, as in the name of another.
bool SetShellScript(const Term& script, Step& step);

// Sets `step.run` to have the helper run `script` with `command`, in which "{0}" is the script's
// file. The helper pastes in the values that are not trusted, once it has checked them.
void SetScriptFor(absl::string_view command, const Term& script, Step& step);

// What a job's scripts need, with the repository's scripts that they name.
struct ScriptNeeds {
  // Reads `script` and the scripts that it names, which may be under `folder`.
  void Scan(const std::string& script, const std::string& folder, Translation& translation);
  // The words that ask the helper's `start` for `tools`.
  std::string ToolArguments() const;

  std::set<std::string> tools;  // Programs that a hosted runner has and a plain image may lack.
  bool engine = false;
  // Whether the script that was scanned last, or any script of the repository, sends a release out.
  bool sends = false;
  bool file_sends = false;
  // Buildkite's agent is called for these.
  bool uploads = false;
  bool downloads = false;
  std::set<std::string> secrets;
  // The uses of the old CI's services that cannot work, each with the text that was found.
  struct Obstacle {
    std::string found;
    std::string why;
    Location at;  // It has no file if it is in `script` itself.
  };
  std::vector<Obstacle> obstacles;

 private:
  void ScanText(const std::string& text, const Location& at, int depth, const std::string& folder,
                Translation& translation);
  void ScanLine(const std::string& line, const Location& at, bool is_shell);

  std::set<std::string> seen_;
};

// Turns each obstacle in `script` itself into a problem, and reports those in the repository's
// scripts as notes, since the step may never reach them. Leaves `needs` with none.
void ReportObstacles(ScriptNeeds& needs, const Value& script, Translation& translation,
                     Problems& problems);

// The `approval` of a job whose steps send a release out where `sends` holds. A script cannot tell
// a trial of a working tree from a release, so such a job asks in every run that is started by
// hand.
Term ApprovalToSend(const Term& sends, const Location& at, Translation& translation);

}  // namespace buildml::importer

#endif  // CLIENT_IMPORT_SCRIPT_H_
