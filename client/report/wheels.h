// Formats the output of `inspect`.

#ifndef CLIENT_REPORT_WHEELS_H_
#define CLIENT_REPORT_WHEELS_H_

#include <string>
#include <vector>

#include "client/report/json.h"
#include "client/terminal/table.h"
#include "common/wheel/wheel.h"

namespace buildml::client {

struct Inspected {
  std::string file_name;
  // Empty, but for its size, when the wheel could not be read.
  wheel::Report report;
  bool readable = false;
  // None: it passed.
  std::vector<std::string> problems;
};

Json InspectedJson(const Inspected& wheel);
std::string InspectedText(const Inspected& wheel, const Canvas& canvas);

}  // namespace buildml::client

#endif  // CLIENT_REPORT_WHEELS_H_
