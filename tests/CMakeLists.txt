buildml_library(test_support support common_base)
if(TARGET Catch2::Catch2WithMain AND Catch2_VERSION VERSION_GREATER_EQUAL 3)
  target_link_libraries(test_support PUBLIC Catch2::Catch2WithMain)
else()
  target_sources(test_support PRIVATE support/main.cc)
  target_link_libraries(test_support PUBLIC Catch2::Catch2)
  set_source_files_properties(support/main.cc PROPERTIES COMPILE_OPTIONS -O0)
endif()

add_subdirectory(bench/load)
add_subdirectory(bench/year)
add_subdirectory(faults)
add_subdirectory(scale)
add_subdirectory(sim)

# Optimising test code would double the time it takes to compile.
add_compile_options(-O0)

add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(agent)
add_subdirectory(client)
add_subdirectory(launcher)
add_subdirectory(fuzz)
