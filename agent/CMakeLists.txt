buildml_proto_library(agent_records messages ${PROJECT_SOURCE_DIR} agent/state/records)
target_link_libraries(agent_records PUBLIC proto_messages)

buildml_library(agent_logic logic common_api)
buildml_library(agent_host host common_api common_config)
buildml_library(agent_state state agent_records common_api)
buildml_proto_library(agent_builder_plan messages ${PROJECT_SOURCE_DIR} agent/bake/builder_plan)
buildml_library(agent_bake bake agent_builder_plan agent_state common_registry)
buildml_library(agent_snapshot snapshot agent_state LibArchive::LibArchive
  nlohmann_json::nlohmann_json)
buildml_library(agent_gateway gateway agent_state Boost::headers nlohmann_json::nlohmann_json)
buildml_library(agent_runners runners agent_bake agent_logic agent_gateway agent_snapshot)
buildml_library(agent_workspace workspace agent_state common_git)
buildml_library(agent_attempt attempt agent_logic agent_host agent_runners agent_workspace
  common_wheel)
buildml_library(agent_connection connection agent_attempt common_rpc)
buildml_library(agent_shell shell agent_connection)
buildml_library(agent_main main agent_shell)
buildml_program(buildagent-ml agent_main CLI11::CLI11)
