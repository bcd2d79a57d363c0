"""Mirror jobs, the order in which tags move, and what registries answer."""

import http.server
import socket
import threading

import pytest

from harness.locked_registry import PASSWORD
from harness.waiting import wait_until


def test_an_image_is_copied_between_registries_with_no_agent(
    make_fleet, make_registry, project, hub
):
    other = make_registry("other")
    ctl = make_fleet({"registries": [hub.login(), other.login()]}).ctl
    file = project.pipeline(f"""
        jobs:
          stage:
            mirror:
              from: {hub.address}/base:1
              to: [{other.address}/copy:v1, {other.address}/second:v1]
          again:
            needs: [stage]
            mirror: {{from: "${{{{ needs.stage.image }}}}", to: [{other.address}/copy:stable]}}
        """)
    run = ctl.run(file)
    digest = hub.digest("base:1")
    assert run.job("stage")["images"] == {"image": f"{other.address}/copy@{digest}"}
    assert other.tags("copy") == {"v1": digest, "stable": digest}
    assert other.contents("second:v1") == hub.contents("base:1")
    assert PASSWORD not in str(run)


def test_a_silent_registry_holds_only_the_copies_that_need_it(make_fleet, project, hub):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        silent = f"127.0.0.1:{listener.getsockname()[1]}"
        ctl = make_fleet({"registries": [hub.login(), hub.login() | {"prefix": silent}]}).ctl
        # One more than a registry's share of the threads.
        stuck = ctl.start(
            project.pipeline(f"""
            jobs:
              copy:
                matrix: {{i: {list(range(9))}}}
                mirror: {{from: {hub.address}/base:1, to: ["{silent}/copy:${{{{ matrix.i }}}}"]}}
            """)
        )

        def waits_for_turn():
            reasons = [job["reason"] for job in ctl.show(stuck)["jobs"]]
            assert all("cannot" not in reason for reason in reasons)
            turns = [reason for reason in reasons if "waiting for its turn at" in reason]
            return all(silent in reason for reason in reasons) and len(turns) == 1

        wait_until(waits_for_turn, "eight copies to start, and one to wait")
        mirror = f"{{from: {hub.address}/base:1, to: [{hub.address}/other:1]}}"
        ctl.run(project.pipeline(f"jobs: {{ship: {{mirror: {mirror}}}}}"))
        assert waits_for_turn()


def test_images_of_two_architectures_become_one_index(ctl, project, hub):
    def pipeline(second):
        return project.pipeline(f"""
            jobs:
              join:
                mirror: {{from: [{hub.address}/base:1, {second}], to: [{hub.address}/app:multi]}}
            """)

    ctl.run(pipeline(hub.push("arm:1", arch="arm64")))
    index = hub.manifest("app:multi")["manifests"]
    assert {entry["platform"]["architecture"]: entry["digest"] for entry in index} == {
        "amd64": hub.digest("base:1"),
        "arm64": hub.digest("arm:1"),
    }
    clash = ctl.run(pipeline(hub.push("twin:1", "twin")), status=1).job("join")
    assert "linux/amd64" in clash["reason"]


def test_no_index_is_made_when_an_architecture_failed(builder, ctl, project, hub):
    project.write("Dockerfile", "FROM scratch\nARG FILE\nCOPY $FILE /\n")
    project.write("arm64", "")
    file = project.pipeline(f"""
        jobs:
          build:
            matrix: {{arch: [amd64, arm64]}}
            allow_failure: true
            bake:
              platforms: ["linux/${{{{ matrix.arch }}}}"]
              vars: {{FILE: "${{{{ matrix.arch }}}}"}}
              repository: {hub.address}/parts
          join:
            needs: [build]
            mirror: {{from: "${{{{ needs.build.images }}}}", to: [{hub.address}/app:multi]}}
        """)
    assert "not all there" in ctl.run(file, status=1).job("join")["reason"]
    assert hub.digest("app:multi") is None
    project.write("amd64", "")
    ctl.run(file)
    assert len(hub.manifest("app:multi")["manifests"]) == 2


HELD_MIRROR = """
    jobs:
      hold:
        run: {wait}
      ship:
        needs: [hold]
        mirror: {{from: {image}, to: [{hub}/app:stable], only_if_tip: {only_if_tip}}}
    """


def test_an_older_run_never_moves_a_tag_over_a_newer(
    agent, fleet, ctl, project, hub, gate, run_ref
):
    old, new = hub.push("old:1", "old"), hub.push("new:1", "new")
    settings = {"hub": hub.address, "only_if_tip": "false"}
    project.pipeline(HELD_MIRROR.format(wait=gate.wait, image=old, **settings))
    older = run_ref(start=True)
    project.pipeline(HELD_MIRROR.format(wait="echo", image=new, **settings))
    newer = run_ref()
    fleet.server.kill()
    fleet.server.start()
    gate.open()
    [move] = ctl.wait(older).job("ship")["tags"]
    assert not move["moved"]
    assert f"run {newer.id}, which is newer" in move["reason"]
    assert hub.digest("app:stable") == hub.digest(new)


def test_only_if_tip(agent, ctl, project, hub, gate, run_ref):
    image = f"{hub.address}/base:1"
    project.pipeline(
        HELD_MIRROR.format(wait=gate.wait, image=image, hub=hub.address, only_if_tip="true")
    )
    overtaken = run_ref(start=True)
    tip = project.commit()
    gate.open()
    [move] = ctl.wait(overtaken).job("ship")["tags"]
    assert tip[:12] in move["reason"]
    assert hub.digest("app:stable") is None
    run_ref()
    assert hub.digest("app:stable") == hub.digest(image)


def test_credentials_are_for_protected_runs_unless_granted(make_fleet, project, hub):
    ctl = make_fleet({"registries": [hub.login()]}).ctl
    project.pipeline(f"jobs: {{test: {{image: {hub.address}/base:1, run: echo}}}}")
    project.commit()
    project.git("branch", "feature")
    ctl("repo", "add", "app", project.path, "--shared-credentials")

    def plan(ref):
        return ctl.json("plan", ".buildml/ci.yml", "--repo", "app", "--ref", ref, status=None)

    assert plan("main")["jobs"][0]["key"]
    assert not plan("feature")["jobs"][0]["key"]

    project.git("switch", "feature")
    mirror = f"{{from: {hub.address}/base:1, to: [{hub.address}/app:pr-1]}}"
    project.pipeline(f"jobs: {{ship: {{mirror: {mirror}}}}}")
    project.commit()
    refused = ctl("run", ".buildml/ci.yml", "--repo", "app", "--ref", "feature", status=2)
    assert "unprotected: push" in refused.error


def test_a_working_tree_cannot_move_a_tag_that_protected_runs_write(ctl, project, hub, run_ref):
    mirror = f"{{from: {hub.address}/base:1, to: [{hub.address}/app:stable]}}"
    file = project.pipeline(f"jobs: {{ship: {{mirror: {mirror}}}}}")
    ctl.run(file)
    run_ref()
    assert "protected runs write it" in ctl("run", file, status=2).error


@pytest.mark.parametrize(("status", "tries"), [(401, 1), (404, 1), (429, 3), (503, 3)])
def test_only_429_and_5xx_are_retried(ctl, project, hub, status, tries):
    asked = []

    class Refuser(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            self.send_error(status)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refuser) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        mirror = f"{{from: 127.0.0.1:{server.server_port}/app:1, to: [{hub.address}/app:1]}}"
        try:
            run = ctl.run(project.pipeline(f"jobs: {{ship: {{mirror: {mirror}}}}}"), status=1)
        finally:
            server.shutdown()
    assert str(status) in run.job("ship")["reason"]
    assert asked == ["/v2/app/manifests/1"] * tries


def test_a_promotion_that_loses_one_test_cell_is_not_green(agent, ctl, project, hub):
    def run(promote, status):
        return ctl.run(
            project.pipeline(f"""
                jobs:
                  pick: {{run: 'echo gpu=a >> $BUILDML_OUTPUT'}}
                  test:
                    needs: [pick]
                    matrix: {{gpu: [a, b]}}
                    if: matrix.gpu == needs.pick.outputs.gpu
                    run: "true"
                  promote:
                    needs: [test]
                    if: {promote}
                    mirror: {{from: {hub.address}/base:1, to: [{hub.address}/app:stable]}}
                """),
            status=status,
        )

    assert "promote published nothing" in run("1 == 1", status=1)["reason"]
    assert run("1 == 2", status=0).states["promote"] == "skipped"
