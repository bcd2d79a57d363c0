// The files in assets/, which are embedded at build time.

#ifndef SERVER_API_WEB_ASSETS_H_
#define SERVER_API_WEB_ASSETS_H_

#include <map>
#include <string>

namespace buildml::server::web {

// The text of each asset, by its file name.
std::map<std::string, std::string> Assets();

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_ASSETS_H_
