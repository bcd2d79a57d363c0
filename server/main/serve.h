// Putting the server together, and running it.

#ifndef SERVER_MAIN_SERVE_H_
#define SERVER_MAIN_SERVE_H_

#include <string>

#include "absl/status/status.h"

namespace buildml::server {

struct ServerFlags {
  std::string data_dir;
  std::string listen = "127.0.0.1:7420";
  std::string http_listen = "127.0.0.1:7421";
  std::string config;
  std::string log_format = "text";
  // Make the data folder the owner of the bucket, in place of serving.
  bool take_over = false;
  // A file of the data folder to give up for lost, in place of serving.
  std::string accept_loss;
};

// Returns at a stop signal, and starts the program again at SIGHUP if its settings are sound. Call
// it before any thread starts.
absl::Status Serve(const ServerFlags& given);

}  // namespace buildml::server

#endif  // SERVER_MAIN_SERVE_H_
