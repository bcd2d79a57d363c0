// Where an S3 bucket is, and the key to it.

#ifndef SERVER_STORAGE_S3_SETTINGS_H_
#define SERVER_STORAGE_S3_SETTINGS_H_

#include <string>

#include "common/config/config_file.h"

namespace buildml::server::s3 {

struct Settings {
  // Both are "SCHEME://HOST[:PORT]". `public_endpoint` goes in the URLs that agents and users get.
  std::string endpoint;
  std::string public_endpoint;
  std::string bucket;
  // The start of every key in the bucket: empty, or ending in "/".
  std::string prefix;
  std::string region = "us-east-1";
  // Whether the bucket's name is in the path, and not in the host's name.
  bool path_style = true;
  std::string access_key_id;
  std::string secret_access_key;
  Bytes part_size = MiB(64);
};

// Also reads the file with the secret key. No other source of credentials is tried.
Settings ReadSettings(ConfigMap& map);

}  // namespace buildml::server::s3

#endif  // SERVER_STORAGE_S3_SETTINGS_H_
