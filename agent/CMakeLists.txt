buildml_library(agent_os os common_api)
buildml_library(agent_logic logic common_api)
buildml_proto_library(agent_records messages ${PROJECT_SOURCE_DIR} agent/state/records)
target_link_libraries(agent_records PUBLIC proto_messages)
buildml_library(agent_state state agent_os agent_records)
buildml_library(agent_host host agent_os common_config common_http nlohmann_json::nlohmann_json)

buildml_library(agent_engine_containers engine/containers agent_logic agent_state common_registry)
buildml_proto_library(agent_builder_plan messages ${PROJECT_SOURCE_DIR}
  agent/engine/buildkit/builder_plan)
buildml_library(agent_engine_buildkit engine/buildkit agent_builder_plan agent_state
  common_registry)
buildml_library(agent_engine_commit_image engine/commit_image agent_state LibArchive::LibArchive
  nlohmann_json::nlohmann_json)
buildml_library(agent_engine_gateway engine/gateway agent_engine_containers Boost::headers
  nlohmann_json::nlohmann_json)

buildml_library(agent_cluster_manifest cluster/manifest agent_host common_pipeline)

buildml_library(agent_trial trial agent_engine_commit_image agent_engine_containers agent_host)

buildml_library(agent_workspace workspace agent_engine_containers common_git)

set(launcher_file ${PROJECT_BINARY_DIR}/bin/buildcc-ml)
set(hook_file ${PROJECT_BINARY_DIR}/bin/libbuildcc-ml.so)
set(get_id_token_file ${PROJECT_BINARY_DIR}/bin/get-id-token)
set(pod_program_file ${PROJECT_BINARY_DIR}/bin/buildml-pod)
add_library(agent_embedded STATIC embedded.c)
add_dependencies(agent_embedded buildcc-ml launcher_hook get-id-token buildml-pod)
set_source_files_properties(embedded.c PROPERTIES
  OBJECT_DEPENDS "${launcher_file};${hook_file};${get_id_token_file};${pod_program_file}")
target_compile_definitions(agent_embedded PRIVATE
  BUILDML_LAUNCHER_FILE="${launcher_file}" BUILDML_HOOK_FILE="${hook_file}"
  BUILDML_GET_ID_TOKEN_FILE="${get_id_token_file}" BUILDML_POD_PROGRAM_FILE="${pod_program_file}")
buildml_library(agent_compile compile agent_embedded agent_workspace proto_launcher Boost::headers)

buildml_library(agent_setup setup agent_compile agent_engine_buildkit agent_trial common_pipeline)

# runners/interface is a header only.
buildml_library(agent_runners_supervisor runners/supervisor agent_engine_gateway agent_setup)
buildml_library(agent_runners_host runners/host agent_runners_supervisor)
buildml_library(agent_runners_container runners/container agent_engine_commit_image
  agent_runners_supervisor)
buildml_library(agent_runners_bake runners/bake agent_runners_supervisor)
buildml_library(agent_runners_pod runners/pod agent_runners_container)
buildml_library(agent_runners_select runners/select agent_runners_bake agent_runners_host
  agent_runners_pod)

buildml_library(agent_reports reports common_api EXPAT::EXPAT)
buildml_library(agent_attempt attempt agent_reports agent_runners_select common_wheel)
buildml_library(agent_connection connection agent_attempt common_rpc)

buildml_library(agent_cluster_kube cluster/kube agent_logic agent_os common_http
  nlohmann_json::nlohmann_json)
buildml_library(agent_cluster_logic cluster/logic agent_cluster_manifest agent_engine_buildkit
  agent_engine_containers)
buildml_library(agent_cluster_service cluster/service agent_cluster_kube agent_cluster_logic
  agent_connection common_http_server)

buildml_library(agent_main main agent_cluster_service agent_connection)
buildml_program(buildagent-ml agent_main CLI11::CLI11)
