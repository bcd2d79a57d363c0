# These files run inside any image, so none may need a library or a sanitizer's runtime from it.
# The agent carries them in its own program file.
function(buildml_portable target)
  buildml_link(${target})
  target_compile_options(${target} PRIVATE -fno-sanitize=all)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  target_link_options(${target} PRIVATE -fno-sanitize=all -s -Wl,--gc-sections)
endfunction()

add_library(launcher_hook MODULE hook/hook.cc)
buildml_portable(launcher_hook)
set_target_properties(launcher_hook PROPERTIES OUTPUT_NAME buildcc-ml)
target_compile_options(launcher_hook PRIVATE -O2 -fno-exceptions -fno-stack-protector
  -fvisibility=hidden -U_FORTIFY_SOURCE -U_GLIBCXX_ASSERTIONS)
target_link_options(launcher_hook PRIVATE -nostdlib -Wl,-z,initfirst)

add_executable(get-id-token id_token/main.cc)
buildml_portable(get-id-token)
target_link_options(get-id-token PRIVATE -static)

add_executable(buildml-pod pod/main.cc pod/shell.cc pod/start.cc pod/user.cc)
buildml_portable(buildml-pod)
target_link_options(buildml-pod PRIVATE -static)

# For the unit tests and the fuzzers.
buildml_library(launcher_parse parse common_base)

buildml_proto_library(launcher_entries messages ${PROJECT_SOURCE_DIR} launcher/system/entries)

# The program is static, so it has copies of its own of the shared code and messages that it uses.
set(sources)
foreach(folder parse system inputs compile)
  buildml_folder_sources(unit launcher_${folder} ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
  list(APPEND sources ${unit})
endforeach()
set(base digest file parallel status text tree_walk units utf8)
list(TRANSFORM base REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/common/base/\\1.cc")
buildml_unite(base static_base ${PROJECT_SOURCE_DIR} ${base})
set(messages buildml/v1/compile buildml/launcher/v1/settings launcher/system/entries)
list(TRANSFORM messages REPLACE "(.+)" "${PROJECT_BINARY_DIR}/generated/\\1.pb.cc")
set_source_files_properties(${messages} PROPERTIES GENERATED ON)
add_executable(buildcc-ml main.cc ${sources} ${base} ${messages})
add_dependencies(buildcc-ml launcher_entries proto_launcher proto_messages)
target_include_directories(buildcc-ml SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/generated)
buildml_portable(buildcc-ml)
get_filename_component(folder ${Protobuf_LIBRARY} DIRECTORY)
file(GLOB abseil ${folder}/libabsl_*.a)
target_link_options(buildcc-ml PRIVATE -static)
target_link_libraries(buildcc-ml PRIVATE Boost::headers -Wl,--start-group ${abseil} -Wl,--end-group
  ${folder}/libprotobuf.a ${folder}/libcrypto.a ${folder}/libzstd.a ${folder}/libz.a)
