"""Twenty takeovers under load, which `tests/run full failover` runs."""

import contextlib
import itertools
import os
import random
import signal
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from publishing_kit import stage, wheel
from upload_stand_in import Repository

from harness.project import Project
from harness.waiting import wait_until

pytestmark = [
    pytest.mark.host_jobs_only,
    pytest.mark.skipif(not os.environ.get("BUILDML_LONG_TESTS"), reason="a long test"),
]

TAKEOVERS = int(os.environ.get("BUILDML_TAKEOVERS", "20"))
LEASE = os.environ.get("BUILDML_LEASE", "15s")
DATABASE_MIB = int(os.environ.get("BUILDML_DATABASE_MIB", "0"))
TARGET_SECONDS = 30


class Releaser:
    """Builds and publishes one version after another, and remembers what it was told."""

    def __init__(self, ctl, folder, number, stop):
        self.ctl = ctl
        self.project = Project(folder / f"project-{number}")
        self.builds = folder / f"builds-{number}"
        self.number = number
        self.stop = stop
        self.finished = []

    def work(self):
        for count in itertools.count():
            if self.stop.is_set():
                return
            version = f"{self.number}.{count}"
            script = f"echo {version} | tee -a {self.builds}"
            file = stage(self.project, {"repository": "main"}, wheel(version), script=script)
            started = self.ctl("run", file, "--publish", "--detach", status=None)
            # A submission that got no answer may or may not have become a run.
            if started.status == 0:
                self.finished.append((version, self._wait(int(started.text))))

    def _wait(self, run):
        def ended():
            waited = self.ctl("wait", run, status=None)
            assert waited.status not in (1, 2), waited.error
            return waited.status == 0

        wait_until(ended, f"run {run}")
        return run


def pad_database(server):
    """Adds DATABASE_MIB of rows that compress to about half."""
    server.config = None
    server.start()
    server.stop()
    server.config = server.settings
    with contextlib.closing(sqlite3.connect(server.data_dir / "buildml.db")) as database, database:
        database.execute("CREATE TABLE padding (bytes)")
        rows = ([os.urandom(2000) + bytes(2000)] for _ in range(DATABASE_MIB * 256))
        database.executemany("INSERT INTO padding VALUES (?)", rows)


def strike(holder, fault):
    if fault == "partition":
        holder.valve.shut_after(0)
    else:
        holder.process.send(signal.Signals[fault])


def test_takeovers_lose_no_build_and_repeat_no_publish(make_pair, tmp_path):
    seed = int(os.environ.get("BUILDML_SEED", random.randrange(10**6)))
    print("BUILDML_SEED", seed)
    faults = ["SIGKILL", "SIGSTOP", "partition", "SIGTERM"] * TAKEOVERS
    faults = random.Random(seed).sample(faults[:TAKEOVERS], TAKEOVERS)
    stop = threading.Event()
    times = []
    with contextlib.closing(Repository()) as repository, ThreadPoolExecutor() as threads:
        rules = {"package_repositories": [repository.settings("main")]}
        pair = make_pair(lease=LEASE, config={"publishing": rules})
        pad_database(pair.a)
        pair.start()
        for name in "one", "two":
            pair.join_agent(name)
        releasers = [Releaser(pair.ctl, tmp_path, number, stop) for number in (1, 2, 3)]
        working = [threads.submit(releaser.work) for releaser in releasers]

        def wait_for_a_publish():
            before = len(repository.files)
            wait_until(lambda: len(repository.files) > before, "a publish")

        def wait_for_an_answer(server):
            env = {"BUILDML_SERVER": server.address}
            wait_until(lambda: pair.ctl("ls", env=env, status=None).status == 0, "an answer")

        try:
            holder = pair.a
            for fault in faults:
                wait_for_a_publish()
                start = time.monotonic()
                strike(holder, fault)
                old, holder = holder, pair.wait_for_holder(pair.other(holder))
                if fault != "SIGTERM":
                    assert not old.running, f"two servers were alive after {fault}"
                # An answer needs the new term's copy.
                wait_for_an_answer(holder)
                times.append(time.monotonic() - start)
                print(f"{fault}: {times[-1]:.1f} s")
                old.process.wait()
                old.valve.open()
                old.launch()
                old.wait_until_ready()
            wait_for_a_publish()
        finally:
            stop.set()
        for one in working:
            one.result()

        runs = [run for releaser in releasers for _, run in releaser.finished]
        assert len(set(runs)) == len(runs) >= TAKEOVERS
        for releaser in releasers:
            builds = releaser.builds.read_text().split()
            assert len(set(builds)) == len(builds), "a build ran twice"
            for version, run in releaser.finished:
                assert set(pair.ctl.show(run).states.values()) == {"succeeded"}
                assert pair.ctl.log(run, "build") == f"{version}\n"
                assert wheel(version).items() <= repository.files.items()
        assert len(repository.uploads) == len(repository.files), "a file was published twice"
    pair.ctl("admin", "check")
    print(f"{len(runs)} runs; the slowest takeover took {max(times):.1f} s")
    assert max(times) < TARGET_SECONDS


def test_the_copy_has_every_commit_of_a_busy_database(make_pair, project):
    """Litestream by itself loses commits that come during its checkpoints."""
    pair = make_pair()
    pair.start()
    pair.join_agent(cpus=8)
    cells = list(range(200))
    file = project.pipeline(f"jobs: {{busy: {{matrix: {{cell: {cells}}}, run: 'true'}}}}")
    for _ in range(3):
        pair.ctl.run(file)
    pair.agents["one"].stop()
    pair.a.stop()
    pair.wait_for_holder(pair.b)

    def rows(member):
        with contextlib.closing(sqlite3.connect(member.data_dir / "buildml.db")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            (checkpoints,) = database.execute("SELECT seq FROM _litestream_seq").fetchone()
            assert checkpoints > 3
            tables = ("runs", "jobs", "executions")
            return [database.execute(f"SELECT * FROM {table}").fetchall() for table in tables]

    assert rows(pair.b) == rows(pair.a)
