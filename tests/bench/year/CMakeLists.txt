buildml_library(simulated_site . server_maintenance)

add_executable(buildml-year main.cc)
buildml_link(buildml-year simulated_site)
if(NOT BUILDML_SANITIZERS)
  target_link_libraries(buildml-year PRIVATE ${TCMALLOC_LIBRARY})
endif()
