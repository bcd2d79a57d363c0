add_executable(buildml-scale main.cc)
buildml_link(buildml-scale server_loop)
add_executable(buildml-shapes shapes.cc)
buildml_link(buildml-shapes server_scheduler)
