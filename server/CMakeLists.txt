# One library for each folder, from the bottom up. docs/architecture.md says what each is for.

buildml_library(server_scheduler scheduler common_api common_pipeline proto_records
                absl::algorithm_container)

buildml_library(server_footprint footprint server_scheduler zstd::libzstd_shared)

buildml_library(server_credentials credentials common_config common_http
                nlohmann_json::nlohmann_json)

buildml_library(server_storage_s3 storage/s3 server_credentials Boost::headers)
buildml_library(server_storage_blobs storage/blobs common_api server_storage_s3)
buildml_library(server_storage_git storage/git common_api common_git common_http
                nlohmann_json::nlohmann_json)
buildml_library(server_storage_db storage/db server_footprint SQLite::SQLite3)
buildml_embed_migrations(${CMAKE_CURRENT_BINARY_DIR}/migrations.cc)
target_sources(server_storage_db PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/migrations.cc)

buildml_library(server_loop loop server_storage_db Boost::headers)

buildml_library(server_remotes remotes server_storage_git)

buildml_library(server_github_apps github_apps common_config server_storage_git)

buildml_library(server_access_policy access/policy common_registry server_credentials
                server_storage_db)
buildml_library(server_access_auth access/auth common_config common_http_server common_rpc
                server_access_policy server_loop)
buildml_library(server_access_limits access/limits common_config common_http_server)

buildml_library(server_compile compile server_access_auth server_access_policy server_storage_blobs)

buildml_library(server_agents agents server_compile)

buildml_library(server_plan_bake plan/bake common_pipeline common_registry
                nlohmann_json::nlohmann_json seccomp)
buildml_library(server_plan_jobs plan/jobs server_agents server_plan_bake server_remotes)

buildml_library(server_provenance provenance common_http_server common_pipeline common_provenance
                server_storage_db GnuTLS::GnuTLS)

buildml_library(server_maintenance maintenance server_access_policy server_loop
                server_provenance server_storage_blobs server_storage_git)

buildml_library(server_failover failover server_maintenance)

buildml_library(server_repos repos server_github_apps server_plan_jobs server_storage_blobs)

buildml_library(server_publish_index publish/index common_pipeline common_wheel server_access_auth
                server_access_limits server_access_policy server_provenance server_storage_blobs
                nlohmann_json::nlohmann_json)
buildml_library(server_publish_destinations publish/destinations server_access_policy
                server_publish_index server_remotes server_repos)
buildml_library(server_publish_images publish/images server_plan_jobs server_provenance)

buildml_library(server_identity identity server_plan_jobs server_publish_destinations)

buildml_library(server_runs_shell runs/shell common_pipeline server_access_auth)
buildml_library(server_runs_cache runs/cache server_plan_jobs server_storage_blobs)
buildml_library(server_runs_comparison runs/comparison server_plan_jobs server_storage_blobs)
buildml_library(server_runs_steps runs/steps server_publish_destinations server_publish_images
                server_runs_cache)
buildml_library(server_runs_commands runs/commands server_repos server_runs_steps)

buildml_library(server_notifications notifications common_config server_access_policy server_loop
                server_storage_git)

buildml_library(server_forge_webhooks forge/webhooks common_http_server server_storage_git)
buildml_library(server_forge_statuses forge/statuses server_repos)
buildml_library(server_forge_triggers forge/triggers server_forge_statuses server_forge_webhooks
                server_access_limits server_notifications server_runs_commands)

buildml_library(server_api_metrics api/metrics server_scheduler prometheus-cpp::core)
buildml_library(server_api_health api/health server_access_limits server_agents server_api_metrics
                server_failover server_identity server_maintenance server_remotes)
buildml_library(server_api_web api/web server_runs_commands)
include(api/web/assets.cmake)
buildml_embed_web_assets(${CMAKE_CURRENT_BINARY_DIR}/web_assets.cc)
target_sources(server_api_web PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/web_assets.cc)
buildml_proto_library(server_health_proto messages ${CMAKE_CURRENT_SOURCE_DIR}/api/grpc health)
buildml_library(server_api_grpc api/grpc server_api_metrics server_forge_triggers
                server_health_proto server_identity server_maintenance server_provenance server_runs_shell
                server_runs_comparison gRPC::grpc++_reflection)

buildml_library(server_main main server_api_grpc server_api_health server_api_web)

buildml_program(buildd-ml server_main CLI11::CLI11)
# With glibc's allocator, a fifth of the scheduling thread's time goes on it. A sanitizer has its own.
if(NOT BUILDML_SANITIZERS)
  find_library(TCMALLOC_LIBRARY tcmalloc_minimal REQUIRED)
  target_link_libraries(buildd-ml PRIVATE ${TCMALLOC_LIBRARY})
endif()
