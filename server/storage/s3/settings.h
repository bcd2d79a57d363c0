// Where an S3 bucket is, and the key to it.

#ifndef SERVER_STORAGE_S3_SETTINGS_H_
#define SERVER_STORAGE_S3_SETTINGS_H_

#include <string>

#include "common/config/config_file.h"

namespace buildml::server::s3 {

struct Settings {
  // "SCHEME://HOST[:PORT]". The second is for the URLs that others are given.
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

// Reads the secret key's file too. Keys are never looked for anywhere else.
Settings ReadSettings(ConfigMap& map);

}  // namespace buildml::server::s3

#endif  // SERVER_STORAGE_S3_SETTINGS_H_
