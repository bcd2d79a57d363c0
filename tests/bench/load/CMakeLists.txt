add_executable(buildml-load main.cc)
buildml_link(buildml-load common_rpc absl::synchronization)
