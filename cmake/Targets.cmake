# One target per folder. Every function takes the libraries to link after its named arguments.

# Most of a file's compile time goes on library headers, so a target's files are compiled as one
# unit, and the names in their unnamed namespaces must differ. CMake's own unity files hold absolute
# paths, with which two checkouts could not share ccache.
function(buildml_unite out target root)
  set(text "")
  foreach(source IN LISTS ARGN)
    file(RELATIVE_PATH name ${root} ${source})
    string(APPEND text "#include \"${name}\"  // NOLINT(bugprone-suspicious-include)\n")
  endforeach()
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/units/${target}.cc CONTENT "${text}")
  set(${out} ${PROJECT_BINARY_DIR}/units/${target}.cc PARENT_SCOPE)
endfunction()

function(buildml_folder_sources out target folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  if(BUILDML_UNITY)
    buildml_unite(sources ${target} ${PROJECT_SOURCE_DIR} ${sources})
  endif()
  set(${out} ${sources} PARENT_SCOPE)
endfunction()

function(buildml_link target)
  target_include_directories(${target} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_options(${target} PRIVATE ${BUILDML_WARNINGS})
  target_link_libraries(${target} PUBLIC ${ARGN})
endfunction()

# A library of every source file in `folder` but main.cc.
function(buildml_library target folder)
  buildml_folder_sources(sources ${target} ${folder})
  add_library(${target} STATIC ${sources})
  buildml_link(${target} ${ARGN})
endfunction()

# An installed program, from the current folder's main.cc.
function(buildml_program target)
  add_executable(${target} main.cc)
  buildml_link(${target} ${ARGN})
  set_target_properties(${target} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  install(TARGETS ${target})
endfunction()

# A Catch2 program of every source file in `folder`.
function(buildml_test target folder)
  buildml_folder_sources(sources ${target} ${folder})
  add_executable(${target} ${sources})
  buildml_link(${target} test_support ${ARGN})
  add_test(NAME ${target} COMMAND ${target} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

# Compiles .proto files under `root` into a library. `kind` is "messages" or "services".
function(buildml_proto_library target kind root)
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  if(kind STREQUAL "services")
    set(suffix grpc.pb)
    set(flags --grpc_out=${out} --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
  else()
    set(suffix pb)
    set(flags --cpp_out=${out})
  endif()
  set(sources)
  foreach(name IN LISTS ARGN)
    add_custom_command(
      OUTPUT ${out}/${name}.${suffix}.cc ${out}/${name}.${suffix}.h
      COMMAND protobuf::protoc -I ${root} -I ${PROJECT_SOURCE_DIR}/proto ${flags}
              ${root}/${name}.proto
      DEPENDS ${root}/${name}.proto)
    list(APPEND sources ${out}/${name}.${suffix}.cc)
  endforeach()
  if(kind STREQUAL "services")
    set_source_files_properties(${sources} PROPERTIES HEADER_FILE_ONLY ON)
    buildml_unite(unit ${target} ${out} ${sources})
    list(APPEND sources ${unit})
  endif()
  add_library(${target} STATIC ${sources})
  target_include_directories(${target} SYSTEM PUBLIC ${out})
  target_link_libraries(${target} PUBLIC protobuf::libprotobuf)
endfunction()
