cmake_minimum_required(VERSION 3.25)
project(buildml VERSION 0.1.0 LANGUAGES C CXX)

option(BUILDML_TESTS "Build the unit tests and the simulator" ON)
set(BUILDML_SANITIZERS "" CACHE STRING "A value for -fsanitize=")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(server)
add_subdirectory(agent)
add_subdirectory(client)
if(BUILDML_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
