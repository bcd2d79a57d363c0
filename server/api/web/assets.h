// The files in assets/, which are embedded at build time.

#ifndef SERVER_API_WEB_ASSETS_H_
#define SERVER_API_WEB_ASSETS_H_

#include <map>
#include <string>

namespace buildml::server::web {

// Each one's text, by its name.
std::map<std::string, std::string> Assets();

}  // namespace buildml::server::web

#endif  // SERVER_API_WEB_ASSETS_H_
