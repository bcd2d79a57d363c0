buildml_test(agent_host_test host agent_host)
buildml_test(agent_state_test state agent_state)
buildml_test(agent_bake_test bake agent_runners)
buildml_test(agent_snapshot_test snapshot agent_snapshot)
buildml_test(agent_gateway_test gateway agent_gateway)
buildml_test(agent_runners_test runners agent_runners)
buildml_test(agent_workspace_test workspace agent_workspace)
buildml_test(agent_connection_test connection agent_connection)
buildml_test(agent_shell_test shell agent_shell)
buildml_test(agent_main_test main agent_main)

# Attempts run under the real supervisor.
buildml_test(agent_attempt_test attempt agent_attempt)
add_dependencies(agent_attempt_test buildagent-ml)
target_compile_definitions(agent_attempt_test PRIVATE
  BUILDML_AGENT_PROGRAM="$<TARGET_FILE:buildagent-ml>")
