"""docs/examples/pytorch-xla, between two registries."""

import re

from examples_kit import Example, add_accelerator_host, push_image, start_push, succeeded

from harness.engines import Registry

KEY = '{"private_key": "a-key-for-the-service"}'
FILE = ".buildml/ci.yml"


def hits_and_misses(run):
    sums = run.attempt("xla/build")["outcome"]["compile"]
    return [sums["hits"], sums["misses"]]


def test_pytorch_xla(make_fleet, podman, docker, images, registry, tmp_path, request):
    upstream = Registry(tmp_path / "upstream", images)
    request.addfinalizer(upstream.stop)
    push_image(podman, "toolbox", upstream)
    fleet = make_fleet()
    ctl = fleet.ctl
    example = Example("pytorch-xla", tmp_path)
    example.edit(FILE, "localhost:5001", upstream.address)
    example.edit(FILE, "localhost:5000", registry.address)
    example.register(ctl, "minixla", "--grant", "privileged=protected")
    ctl("secret", "set", "SERVICE_KEY", "--repo", "minixla", stdin=KEY.encode())
    fleet.add_agent("cpu", engine=docker, host_jobs=False, config={"devices": []})

    run = start_push(ctl, "minixla", "main")
    ctl.wait_for_job(run, "xla/build", "succeeded")
    add_accelerator_host(fleet, "cuda", "sm_80", docker)
    add_accelerator_host(fleet, "tpu", "v5e", docker)
    first = succeeded(ctl, run)
    assert f"building as builder, with a key of {len(KEY)} bytes" in ctl.log(run, "xla/build")
    assert hits_and_misses(first) == [0, 2]
    for device in ("cpu", "cuda", "tpu"):
        for shard, case in enumerate(("DevicesTest", "ShapesTest")):
            job = f"test[device={device},shard={shard}]"
            assert re.findall(r"\w+Test\b", ctl.log(run, job)) == [case]
            assert device in ("cpu", first.attempt(job)["agent"])

    mirrored = first.job("xla/mirror")["images"]["image"]
    assert mirrored.startswith(f"{registry.address}/minixla@")
    built = f"{registry.address}/minixla:built-{first['commit']}"
    search = (
        "grep -rl a-key-for /run /home /tmp /var; find /var -type f; ls /home/builder/xla/build"
    )
    left = docker("run", "--rm", "--network=none", built, "sh", "-c", search).text
    assert left.split() == ["devices.o", "runtime.so", "shapes.o"]

    for name in ("cuda", "tpu"):
        ctl("agents", "drain", name)
    example.edit("csrc/shapes.c", "size + tile - 1", "tile + size - 1")
    example.commit()
    second = succeeded(ctl, ctl.start(FILE, "--repo", "minixla", "--only", "xla/build"))
    assert hits_and_misses(second) == [1, 1]

    ctl("repo", "set", "minixla", "--grant", "privileged=none")
    example.commit()
    refused = ctl.wait(start_push(ctl, "minixla", "main"), status=1)
    assert "privileged" in refused.job("xla/build")["reason"]
