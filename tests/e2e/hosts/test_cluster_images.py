"""An image that is in no registry, in a fleet whose only agent in service is a cluster."""

import contextlib

import pytest

from harness.scripted_cluster import ScriptedController

pytestmark = pytest.mark.host_jobs_only


@pytest.fixture(params=[False, True])
def on_demand(request):
    return request.param


@pytest.fixture
def fleet(make_fleet, on_demand):
    return make_fleet({"scheduling": {"hosts_on_demand": on_demand}})


def test_it_waits_for_a_host_if_one_may_come(fleet, on_demand, ctl, project, registry):
    file = project.pipeline(f'jobs: {{build: {{image: "{registry.address}/own:1", run: make}}}}')
    with contextlib.closing(ScriptedController(fleet)) as controller:
        assert controller.attach() == "OK"
        if not on_demand:
            reason = ctl.run(file, status=1).job("build")["reason"]
            assert "was not found" in reason
            assert "a Pod takes its image from a registry" in reason
            return
        run = ctl.start(file)
        reason = ctl.wait_for_job(run, "build", "queued").job("build")["reason"]
        assert f'the local image "{registry.address}/own:1" cannot work in a Pod' in reason
        ctl("cancel", str(run))
