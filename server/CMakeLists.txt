buildml_library(server_scheduler scheduler common_api common_wheel proto_records
                absl::algorithm_container)
buildml_library(server_bake bake common_pipeline common_registry nlohmann_json::nlohmann_json)
buildml_library(server_s3 s3 common_config common_http Boost::headers)
buildml_library(server_artifacts artifacts server_s3)
buildml_library(server_source source common_api common_git common_http
                nlohmann_json::nlohmann_json)
buildml_library(server_http http common_base Boost::headers OpenSSL::SSL)

buildml_library(server_store store server_scheduler SQLite::SQLite3)
buildml_embed_migrations(${CMAKE_CURRENT_BINARY_DIR}/migrations.cc)
target_sources(server_store PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/migrations.cc)

buildml_library(server_metrics metrics server_scheduler prometheus-cpp::core)
buildml_library(server_provenance provenance common_pipeline common_provenance server_store)
buildml_library(server_grants grants common_registry server_store)
buildml_library(server_plan plan server_bake server_grants server_source)
buildml_library(server_control control server_artifacts server_metrics server_plan
                absl::synchronization Boost::headers)
buildml_library(server_admin admin server_control)
buildml_library(server_access access common_config common_rpc server_control server_http)
buildml_library(server_shell shell server_access)
buildml_library(server_index index common_wheel server_access nlohmann_json::nlohmann_json)
buildml_library(server_publish publish common_http server_index)
buildml_library(server_webhooks webhooks server_http server_source Boost::headers)
buildml_library(server_statuses statuses server_control nlohmann_json::nlohmann_json)
buildml_library(server_triggers triggers server_access server_statuses server_webhooks)
buildml_library(server_monitor monitor server_index server_triggers)
buildml_library(server_settings settings common_config server_access server_publish server_triggers)
buildml_library(server_web web server_access)
include(web/assets.cmake)
buildml_embed_web_assets(${CMAKE_CURRENT_BINARY_DIR}/web_assets.cc)
target_sources(server_web PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/web_assets.cc)
buildml_proto_library(server_health_proto messages ${CMAKE_CURRENT_SOURCE_DIR}/rpc health)
buildml_library(server_rpc rpc server_shell server_access server_health_proto server_provenance
                server_admin server_index gRPC::grpc++_reflection server_triggers
                Boost::headers)

buildml_library(server_program program server_monitor server_rpc server_settings server_web
                nlohmann_json::nlohmann_json)

buildml_program(buildd-ml server_program CLI11::CLI11)
# With glibc's allocator, a fifth of the scheduling thread's time goes on it. A sanitizer has its own.
if(NOT BUILDML_SANITIZERS)
  find_library(TCMALLOC_LIBRARY tcmalloc_minimal REQUIRED)
  target_link_libraries(buildd-ml PRIVATE ${TCMALLOC_LIBRARY})
endif()
