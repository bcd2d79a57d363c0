buildml_test(client_test . client_commands)
buildml_test(client_import_test import client_import)
