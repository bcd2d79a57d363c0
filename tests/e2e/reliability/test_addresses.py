"""Agents and clients that know several addresses use the one that answers."""

import socket

import pytest

pytestmark = pytest.mark.host_jobs_only


def test_a_build_and_its_follower_move_to_another_address(fleet, ctl, project, gate):
    server = fleet.server
    second = f"127.0.0.1:{server.ports.reserve()}"
    # It accepts connections and never answers, as a machine that is stopped would.
    with socket.create_server(("127.0.0.1", 0)) as silent:
        addresses = f"127.0.0.1:{silent.getsockname()[1]},{server.address}, {second}"
        ctl.env["BUILDML_SERVER"] = addresses
        agent = fleet.add_agent(start=False)
        agent.server_address = addresses
        agent.start()
        file = project.pipeline(f"""
            jobs:
              build:
                run: echo before; {gate.wait}; echo after | tee out
                outputs: [out]
            """)
        run = ctl.start(file)
        follower = ctl.spawn("logs", "-f", run, "build")
        follower.wait_for(lambda: b"before\n" in follower.data, "the first line")

        server.kill()
        assert "cannot reach the server" in ctl("ls", "--server", second, status=3).error
        server.address = second
        server.start()
        gate.open()
        assert len(ctl.wait(run).job("build")["attempts"]) == 1
        assert follower.wait().text.count("before\nafter\n") == 1
        assert f"connected to {second}" in agent.process.error
