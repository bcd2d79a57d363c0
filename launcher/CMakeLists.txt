# Both files run inside any image, so neither may need a library or a sanitizer's runtime from it.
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

add_executable(buildcc-ml main.cc)
buildml_portable(buildcc-ml)
target_link_options(buildcc-ml PRIVATE -static)
