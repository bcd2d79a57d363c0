set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM)
  # Relative paths let two checkouts share cached objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${CCACHE_PROGRAM})
endif()

find_program(MOLD_PROGRAM mold)
if(MOLD_PROGRAM AND NOT CMAKE_CROSSCOMPILING)
  add_link_options(-fuse-ld=mold)
  set(BUILDML_LINKS_WITH_MOLD ON)
endif()
add_link_options(-Wl,--as-needed)

if(BUILDML_SANITIZERS)
  # The only C file is data, and its compiler may not be clang.
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${BUILDML_SANITIZERS}>"
                      -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # clang 14 cannot compile a coroutine with this check.
  add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,Clang>:-fno-sanitize=function>)
  add_link_options(-fsanitize=${BUILDML_SANITIZERS})
endif()

# Designated initializers leave fields out on purpose, and g++ 12 reports overlaps that do not
# exist in std::string's own code (GCC bug 105329). It also takes a source that a unit includes for
# a header, in which a member from an unnamed namespace would be a fault.
set(BUILDML_WARNINGS -Wall -Wextra -Werror -Wno-missing-field-initializers
    "$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict;-Wno-subobject-linkage>"
    "$<$<CXX_COMPILER_ID:Clang>:-Wthread-safety>")
# Debian 13 deprecates calls whose replacements Debian 12 lacks, and its compiler has new warnings.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  list(REMOVE_ITEM BUILDML_WARNINGS -Werror)
endif()
