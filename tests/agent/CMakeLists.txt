buildml_test(agent_host_test host agent_host)
