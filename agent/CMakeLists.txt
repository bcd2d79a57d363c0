buildml_proto_library(agent_records messages ${PROJECT_SOURCE_DIR} agent/state/records)
target_link_libraries(agent_records PUBLIC proto_messages)

buildml_library(agent_conduct conduct common_api)
buildml_library(agent_host host common_api common_config)
buildml_library(agent_state state agent_records common_api)
buildml_proto_library(agent_builder_plan messages ${PROJECT_SOURCE_DIR} agent/bake/builder_plan)
buildml_library(agent_bake bake agent_builder_plan agent_state common_registry)
buildml_library(agent_snapshot snapshot agent_state LibArchive::LibArchive
  nlohmann_json::nlohmann_json)
buildml_library(agent_gateway gateway agent_state Boost::headers nlohmann_json::nlohmann_json)
buildml_library(agent_runners runners agent_bake agent_conduct agent_gateway agent_snapshot)
buildml_library(agent_workspace workspace agent_state common_git)
buildml_library(agent_attempt attempt agent_conduct agent_host agent_runners agent_workspace
  common_wheel)
buildml_library(agent_link link agent_attempt common_rpc)
buildml_library(agent_shell shell agent_link)
buildml_library(agent_program program agent_shell)
buildml_program(buildagent-ml agent_program CLI11::CLI11)
