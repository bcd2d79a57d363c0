// Long lists, which show only their first items unless --limit asks for more. With --json there is
// no default limit, so that a script never gets part of a list unawares.

#ifndef CLIENT_COMMANDS_LONG_LIST_H_
#define CLIENT_COMMANDS_LONG_LIST_H_

#include <vector>

#include "absl/strings/str_cat.h"
#include "client/commands/commands.h"

namespace buildml::client {

inline constexpr int kLongListStart = 50;

inline void AddLongListFlag(const Command& command, Options& options) {
  command.Parsed(
      "-n,--limit", "N", options.limit, ParseCount,
      absl::StrCat("At most N (default ", kLongListStart, ", or all with --json); 0 for all"));
}

// How many items to ask the server for; 0 for all. By default it is one more than is shown, which
// tells whether there are more.
inline int LongListLimit(const Options& options) {
  return options.limit.value_or(options.json ? 0 : kLongListStart + 1);
}

// Prints `items` as JSON or as `text(items, canvas)`, and says so if the default limit cut the
// list.
template <typename Item, typename Text>
Exit ReportLongList(const Options& options, Console& console, std::vector<Item> items,
                    const Text& text) {
  const bool more = !options.limit && !options.json && std::ssize(items) > kLongListStart;
  if (more) items.pop_back();
  console.Print(options.json ? Json::Array(items).Document() : text(items, console.GetCanvas()));
  if (more) console.Note("there are more; --limit 0 lists all");
  return Exit::kSuccess;
}

}  // namespace buildml::client

#endif  // CLIENT_COMMANDS_LONG_LIST_H_
