// The pieces of HTML that several pages share.

#ifndef SERVER_API_WEB_PARTS_H_
#define SERVER_API_WEB_PARTS_H_

#include <string>

#include "absl/time/time.h"
#include "buildml/v1/runs.pb.h"
#include "server/api/web/html.h"

namespace buildml::server::web {

// The place, the time and the user that a page is drawn for.
struct View {
  // The way from the page to the top of the site, such as "../". Links are relative, so that they
  // hold behind a proxy that adds to the path.
  std::string root;
  absl::Time now;
  // The name of the visitor's token. Empty without one.
  std::string user;

  // An empty `repository` is every one.
  std::string RunsAddress(const std::string& repository) const;
  std::string RunAddress(int64_t run) const;
  std::string JobAddress(int64_t run, int job) const;
};

struct Page {
  std::string title;
  Html content;
  // The browser fetches `content` again and again while this is set.
  bool live = false;
  // HTML that comes after `content`, and is left alone when a live page replaces that.
  Html lasting;
};

std::string Document(const View& view, const Page& page);

// The job's state as a word, such as "running", or "cached" if it took a stored result.
std::string StateWord(const v1::Job& job);
// A state's word in its colour.
Html Badge(const std::string& state);
// "4m ago", with the date as its tooltip.
Html Age(const google::protobuf::Timestamp& time, absl::Time now);
// The branch, tag or pull request, or "working tree".
std::string SourceOf(const v1::Run& run);
// The job's attempt with that number or, for zero, its main attempt. May be null.
const v1::Attempt* ChosenAttempt(const v1::Job& job, int64_t number);
// A link to download one of a job's files. `attempt` is as for ChosenAttempt.
Html FileLink(const View& view, int64_t run, const v1::Job& job, const v1::File& file,
              int64_t attempt = 0);

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_PARTS_H_
