# gRPC, Protobuf and Abseil are some 45 shared libraries, and loading them is half of a short
# command's time. The client therefore takes Debian 12's static copies. The server and the agent
# start once, and keep the shared ones for their security updates.
option(BUILDML_STATIC_CLIENT "Link gRPC, Protobuf and Abseil into buildctl-ml" ON)

# The archives go before the shared libraries, which are then dropped as unused. Only mold looks back
# at an earlier archive, and in a later Debian other shared libraries bring their own Abseil.
function(buildml_link_grpc_statically target)
  if(NOT BUILDML_STATIC_CLIENT OR BUILDML_SANITIZERS OR NOT BUILDML_LINKS_WITH_MOLD
     OR NOT absl_VERSION STREQUAL "20220623")
    return()
  endif()
  get_filename_component(folder ${Protobuf_LIBRARY} DIRECTORY)
  file(GLOB archives ${folder}/libabsl_*.a)
  foreach(name grpc++ grpc gpr upb address_sorting protobuf absl_base)
    if(NOT EXISTS ${folder}/lib${name}.a)
      return()
    endif()
    list(APPEND archives ${folder}/lib${name}.a)
  endforeach()
  target_link_options(${target} PRIVATE -Wl,--gc-sections ${archives})
endfunction()
