buildml_library(client_terminal terminal common_base)
buildml_library(client_cli cli client_terminal CLI11::CLI11)
buildml_library(client_report report client_terminal common_api common_wheel
  nlohmann_json::nlohmann_json)
buildml_library(client_remote remote client_terminal common_rpc)
buildml_library(client_tree tree client_terminal common_api common_git common_pipeline)
buildml_library(client_backup backup common_api)
buildml_library(client_commands commands client_cli client_remote client_report client_tree
  client_backup common_provenance)

buildml_program(buildctl-ml client_commands)
include(${PROJECT_SOURCE_DIR}/cmake/StaticClient.cmake)
buildml_link_grpc_statically(buildctl-ml)
