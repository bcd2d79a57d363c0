buildml_test(client_test . client_commands)
