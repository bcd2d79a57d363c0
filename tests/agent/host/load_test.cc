#include "agent/host/load.h"

#include "tests/agent/host/fake_machine.h"

namespace buildml::agent {
namespace {

TEST_CASE_METHOD(FakeMachine, "load is measured since the last time, and where drivers say") {
  testing::Ok(Configure(R"(devices:
    - {kind: cuda, selector: GPU-a}
    - {kind: cuda, selector: GPU-b}
    - {kind: rocm, nodes: [/dev/dri/renderD128]})"));
  NvidiaSmi("*) echo 'GPU-a, 25, 3'; echo 'GPU-b, [N/A], [N/A]' ;;");
  Put("dev/dri/renderD128");
  Put("sys/class/drm/renderD128/device/gpu_busy_percent", "50");
  Put("proc/meminfo", "MemTotal: 8 kB\nMemAvailable: 2 kB");
  Put("proc/stat", "cpu  900 0 0 100 0 0 0 0 0 0");
  LoadMeter meter;
  meter.Measure({}, settings, state());
  Put("proc/stat", "cpu  920 0 5 170 5 0 0 0 0 0\ncpu0 1 1 1 1");

  const v1::HostLoad load = meter.Measure(Inspect(), settings, state());
  CHECK(load.cpu_busy_ratio() == 0.25);
  CHECK(load.available_memory_bytes() == 2048);
  CHECK(load.total_disk_bytes() > 0);
  REQUIRE(load.devices_size() == 2);
  CHECK(load.devices(0).busy_ratio() == 0.25);
  CHECK(load.devices(0).used_memory_bytes() == 3 << 20);
  CHECK(load.devices(1).busy_ratio() == 0.5);
  CHECK_FALSE(load.devices(1).has_used_memory_bytes());
}

}  // namespace
}  // namespace buildml::agent
