set(services agent blobs cache fleet repos runs secrets)
list(TRANSFORM services PREPEND buildml/v1/)

# Messages and services are apart so that only the code that speaks gRPC compiles its headers.
buildml_proto_library(proto_messages messages ${CMAKE_CURRENT_SOURCE_DIR}
                      buildml/v1/host buildml/v1/work ${services})
buildml_proto_library(proto_records messages ${CMAKE_CURRENT_SOURCE_DIR} buildml/store/v1/records)
target_link_libraries(proto_records PUBLIC proto_messages)
add_dependencies(proto_records proto_messages)
buildml_proto_library(proto_services services ${CMAKE_CURRENT_SOURCE_DIR} ${services})
target_link_libraries(proto_services PUBLIC proto_messages gRPC::grpc++)
