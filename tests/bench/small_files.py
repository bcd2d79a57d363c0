"""Times many tiny files as a job's outputs, as another host's inputs, and in `get`."""

import argparse
import contextlib
import queue
import socket
import tempfile
import threading
import time
from pathlib import Path

from harness import engines
from harness.fleet import Fleet
from harness.process import Process
from harness.project import Project
from harness.tools import execute, program, tool


def relay(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Copies a stream, and delivers each piece `delay` seconds after it was read."""
    pieces: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def read() -> None:
        with contextlib.suppress(OSError):  # The other end was killed.
            while data := source.recv(1 << 20):
                pieces.put((time.monotonic() + delay, data))
        pieces.put((0, b""))

    threading.Thread(target=read, daemon=True).start()
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for due, data in iter(pieces.get, (0, b"")):
            time.sleep(max(0, due - time.monotonic()))
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


def distant(address: str, round_trip: float) -> str:
    """An address on loopback that leads to `address` with that round trip, in seconds."""
    host, _, port = address.rpartition(":")
    listener = socket.create_server(("127.0.0.1", 0))

    def accept() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection((host, int(port)))
            for pair in ends, ends[::-1]:
                threading.Thread(target=relay, args=(*pair, round_trip / 2), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


def measure(fleet: Fleet, folder: Path, files: int) -> dict[str, float]:
    """The seconds of each step."""
    for name in ("near", "far"):
        fleet.add_agent(name, labels={"at": name})
    file = Project(folder / "project").pipeline(f"""
        jobs:
          make:
            runs_on: {{labels: {{at: near}}}}
            run: mkdir o; for i in $(seq {files}); do echo $i > o/$i; done
            outputs: [o]
          take: {{needs: [make], runs_on: {{labels: {{at: far}}}}, run: "true"}}
        """)
    run = fleet.ctl.start(file)
    client = program("buildctl-ml")
    execute([client, "wait", run], env=fleet.ctl.env, timeout=3600)
    shown = fleet.ctl.show(run)
    start = time.monotonic()
    execute([client, "get", run, "-o", folder / "out"], env=fleet.ctl.env, timeout=3600)
    return {
        "outputs": float(shown.attempt("make")["outcome"]["usage"]["upload_time"]),
        "inputs": float(shown.attempt("take")["outcome"]["usage"]["setup_time"]),
        "get": time.monotonic() - start,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=1000)
    parser.add_argument("--round-trip", type=float, default=0, metavar="MS", help="to the server")
    parser.add_argument(
        "--sync",
        type=int,
        default=0,
        metavar="MS",
        help="added to each of the server's; needs strace",
    )
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        fleet = Fleet(folder / "fleet", engines.no_engine())
        stack.callback(fleet.close)
        fleet.start()
        if options.round_trip:
            address = distant(fleet.server.address, options.round_trip / 1000)
            fleet.server.address = fleet.ctl.env["BUILDML_SERVER"] = address
        if options.sync:
            slow = ["-e", "trace=fsync", "-e", f"inject=fsync:delay_exit={options.sync}ms"]
            command = [str(tool("strace")), "-f", *slow, "-p", str(fleet.server.process.pid)]
            stack.callback(Process(command, folder / "strace").stop)
        for step, seconds in measure(fleet, folder, options.files).items():
            print(f"{step:10}{seconds:7.2f} s")


if __name__ == "__main__":
    main()
