buildml_library(fuzz_targets targets agent_cluster_manifest agent_compile agent_host client_import agent_reports common_pipeline common_provenance
  server_forge_webhooks launcher_parse server_compile server_failover server_plan_bake server_publish_destinations wheel_samples)
target_link_libraries(fuzz_targets PUBLIC agent_cluster_kube agent_cluster_logic server_access_auth)
buildml_test(fuzz_test test fuzz_targets)

# Only clang has libFuzzer's main(). Every build compiles the rest, so that it cannot rot.
add_library(fuzz_entry OBJECT main.cc)
buildml_link(fuzz_entry fuzz_targets)
if(BUILDML_SANITIZERS MATCHES "fuzzer-no-link")
  # clang 14 cannot instrument Asio's coroutines for these.
  target_compile_options(common_http_server PRIVATE -fno-sanitize=function,fuzzer-no-link)
  add_executable(buildml-fuzz)
  target_link_libraries(buildml-fuzz PRIVATE fuzz_entry)
  target_link_options(buildml-fuzz PRIVATE -fsanitize=fuzzer)
endif()
