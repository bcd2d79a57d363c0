# A test program for each folder, which links the library of the same folder of server/.
foreach(folder IN ITEMS
    access/auth access/limits access/policy
    agents api/grpc api/web
    compile credentials
    failover footprint github_apps forge/triggers
    identity loop main maintenance notifications
    plan/bake plan/jobs
    publish/destinations publish/index
    remotes
    runs/commands provenance
    scheduler
    storage/blobs storage/db storage/git
)
  string(REPLACE "/" "_" library server_${folder})
  buildml_test(${library}_test ${folder} ${library})
endforeach()
target_link_libraries(server_maintenance_test PUBLIC simulated_site)
target_link_libraries(server_provenance_test PUBLIC simulated_site)
target_link_libraries(server_publish_destinations_test PUBLIC wheel_samples)
target_link_libraries(server_publish_index_test PUBLIC wheel_samples)
buildml_test(server_api_metrics_test api/metrics server_api_health)
