buildml_library(faults . agent_logic server_agents)
# The outbox alone, since the rest of its folder would bring in gRPC and the whole agent.
target_sources(faults PRIVATE ${PROJECT_SOURCE_DIR}/agent/connection/report_queue.cc)

add_executable(buildml-faults main.cc)
buildml_link(buildml-faults faults)
buildml_test(faults_test test faults)
target_compile_options(faults_test PRIVATE -O0)
