file(GLOB messages CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} buildml/v1/*.proto)
list(TRANSFORM messages REPLACE "\\.proto$" "")
set(services ${messages})
list(REMOVE_ITEM services buildml/v1/compile buildml/v1/host buildml/v1/work)

# Messages and services are apart so that only the code that speaks gRPC compiles its headers.
buildml_proto_library(proto_messages messages ${CMAKE_CURRENT_SOURCE_DIR} ${messages})
buildml_proto_library(proto_records messages ${CMAKE_CURRENT_SOURCE_DIR} buildml/store/v1/records)
target_link_libraries(proto_records PUBLIC proto_messages)
add_dependencies(proto_records proto_messages)
buildml_proto_library(proto_launcher messages ${CMAKE_CURRENT_SOURCE_DIR}
  buildml/launcher/v1/settings)
buildml_proto_library(proto_services services ${CMAKE_CURRENT_SOURCE_DIR} ${services})
target_link_libraries(proto_services PUBLIC proto_messages gRPC::grpc++)
