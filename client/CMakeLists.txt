buildml_library(client_terminal terminal common_base)
buildml_library(client_cli cli client_terminal CLI11::CLI11)
buildml_library(client_report report client_terminal common_api common_wheel
  nlohmann_json::nlohmann_json)
buildml_library(client_remote remote client_terminal common_rpc)
buildml_library(client_tree tree client_terminal common_api common_git common_pipeline)
buildml_library(client_backup backup common_api)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS import/ci-compat.sh)
file(READ import/ci-compat.sh helper_script)
file(CONFIGURE OUTPUT helper_script.cc @ONLY CONTENT [[
#include "client/import/helper_script.h"
absl::string_view buildml::importer::HelperScript() { return R"helper(@helper_script@)helper"; }
]])
buildml_library(client_import import common_pipeline)
target_sources(client_import PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/helper_script.cc)
buildml_library(client_commands commands client_cli client_remote client_report client_tree
  client_backup client_import common_provenance)

buildml_program(buildctl-ml client_commands)
include(${PROJECT_SOURCE_DIR}/cmake/StaticClient.cmake)
buildml_link_grpc_statically(buildctl-ml)
