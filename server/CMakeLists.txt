buildml_library(server_scheduler scheduler common_api proto_records absl::algorithm_container)
buildml_library(server_registry registry common_base CURL::libcurl nlohmann_json::nlohmann_json)
