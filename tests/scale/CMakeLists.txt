add_executable(buildml-scale main.cc)
buildml_link(buildml-scale server_loop)
