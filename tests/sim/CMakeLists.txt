buildml_library(sim . server_scheduler)

add_executable(buildml-sim main.cc)
buildml_link(buildml-sim sim CLI11::CLI11)
buildml_test(sim_test test sim)
# Only the simulation itself is worth optimising.
target_compile_options(buildml-sim PRIVATE -O0)
target_compile_options(sim_test PRIVATE -O0)
