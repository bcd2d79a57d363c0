"""What a noisy user does.

A case first gets ready and yields. It then makes its noise, while the steady user is timed, and
yields what it did. `size` multiplies whatever grows in it.
"""

import contextlib
import json
import socket
import sys
from collections.abc import Callable, Iterator

from noisy_user import NoisyUser
from site_under_test import grpc, messages

from harness.tools import Argument, execute
from publishing.publishing_kit import wheel

Noise = Iterator[str]
Case = Callable[[NoisyUser, int], Noise]

# No agent has this label, so a job that asks for it stays in the queue.
NOWHERE = {"labels": {"site": "nowhere"}}


def submit_many(user: NoisyUser, count: int) -> str:
    """Submits runs one after another, and says how many there were."""
    refused = sum(user.submit() is None for _ in range(count))
    return f"{count:,} runs" + (f" ({refused:,} refused)" if refused else "")


def doubled(letters: int, times: int) -> str:
    """An expression whose value is 8 ** `times` times as long as `letters`."""
    text = f"'{'a' * letters}'"
    for _ in range(times):
        text = f"format('{'{0}' * 8}', {text})"
    return text


def succeed(user: NoisyUser, run: int) -> None:
    ended = user.finish(run)
    if ended.state != messages()["RunService"].RUN_STATE_SUCCEEDED:
        raise RuntimeError(f"run {run}: {ended.reason}")


def registry(user: NoisyUser, size: int) -> Noise:
    user.push(a={"image": f"{user.silent}/image:1", "run": "true"})
    yield ""
    yield f"{submit_many(user, 130 * size)} on a silent registry"


def git_host(user: NoisyUser, size: int) -> Noise:
    checkout = {"repo": f"http://{user.silent}/dependency.git", "ref": "main"}
    user.push(a={"checkouts": {"dependency": checkout}, "run": "true"})
    yield ""
    yield f"{submit_many(user, 130 * size)} on a silent git host"


def repository(user: NoisyUser, size: int) -> Noise:
    ((name, data),) = wheel("1").items()
    user.project.write(name, data)
    build = {"run": "true", "sources": [name], "outputs": [name]}
    user.push(build=build, publish={"needs": ["build"], "publish": {"repository": "silent"}})
    yield ""
    yield f"{submit_many(user, 32 * size)} that publish to a silent repository"


def collecting(user: NoisyUser, size: int) -> Noise:
    user.push(a={"run": f"truncate -s {6 * size}G sparse", "outputs": ["sparse"]})
    yield ""
    for _ in user.throughout():
        run = user.start()
        user.wait_for_words(run, "a", "uploading")
        user.caller.call("CancelRun", run_id=run)
        user.finish(run)
    yield f"Outputs of {6 * size} GiB, cancelled one after another"


def planning(user: NoisyUser, size: int) -> Noise:
    ctl = user.site.fleet.ctl
    ctl("repo", "set", "noisy", "--fork-builds")
    user.project.git("checkout", "--detach")
    for number in range(1000):
        user.project.write(f"{'a/' * 200}{number}", "")
    search = f"contains({doubled(30, 5)}, format('{{0}}b{{1}}', {doubled(15, 5)}, matrix.i))"
    job = {
        "matrix": {"i": list(range(100 * size))},
        # The pattern backs up at every folder of every file.
        "sources": ["a", f"!**/{'a/' * 100}b${{{{ matrix.i }}}}"],
        "run": f"echo ${{{{ {search} }}}}",
        "runs_on": NOWHERE,
    }
    user.push_text(f"on: pull_request\njobs: {json.dumps({'a': job})}")
    yield ""
    for number, _ in enumerate(user.throughout(), 1):
        ref = f"refs/pull/{number}/head"
        user.project.git("update-ref", ref, "HEAD")
        done = ctl("trigger", "--repo=noisy", "--ref", ref, "--base=main", "-d", status=None)
        if done.status != 0 and "could not start" not in done.text:
            raise RuntimeError(done.error + done.text)
    yield f"Forks' pipelines of {100 * size:,} cells with costly patterns and expressions"


def big_order(user: NoisyUser, size: int) -> Noise:
    env = ", ".join(f"V{i}: *v" for i in range(570))
    job = f"{{run: 'true', matrix: {{i: {list(range(size))}}}, env: {{{env}}}}}"
    user.push_text(f'x-v: &v "${{{{ {doubled(30, 4)} }}}}"\njobs:\n  a: {job}\n')
    yield ""
    for _ in user.throughout():
        with contextlib.suppress(grpc.RpcError):
            if run := user.submit():
                user.finish(run)
    yield f"Orders of 67 MiB, {size} to a run, again and again"


def tags(user: NoisyUser, size: int) -> Noise:
    user.push_text(
        "jobs: "
        + json.dumps({"a": {"run": "true", "runs_on": NOWHERE, "matrix": {"i": list(range(1000))}}})
    )
    commit = user.project.git("rev-parse", "HEAD")
    lines = "".join(f"{commit} refs/tags/trunk/{i:040x}\n" for i in range(1000 * size))
    user.project.write(".git/packed-refs", lines)
    yield ""
    run = user.start()
    user.wait_for_words(run, "i=999", ": queued")
    yield f"1,000 jobs of a repository with {1000 * size:,} tags"


def scripts(user: NoisyUser, size: int) -> Noise:
    cells = {"a": list(range(100)), "b": list(range(100))}
    user.push(a={"run": "true #" + "x" * 20000, "runs_on": NOWHERE, "matrix": cells})
    yield ""
    runs = [user.submit() for _ in range(4 * size)]
    last = max(run for run in runs if run)
    user.wait_for_words(last, "a=99,b=99", ": queued")
    yield f"{len(runs)} runs ({runs.count(None)} refused) of 10,000 cells with a 20 KB script"


def shapes(user: NoisyUser, size: int) -> Noise:
    # The first job leaves room for the steady user's, and none for the others.
    user.push(a={"run": "sleep 600", "runs_on": {"cpus": 17}})
    holder = user.start()
    user.wait_for_words(holder, "a", ": running")
    sizes = list(range(10000, 10000 + 1000 * size))
    needs = {"cpus": 16, "memory": "${{ matrix.i }}KiB"}
    user.push(a={"run": "true", "runs_on": needs, "matrix": {"i": sizes}})
    run = user.start()
    user.wait_for_words(run, f"i={sizes[-1]}", ": queued")
    yield ""
    yield f"{len(sizes):,} queued jobs that differ in `runs_on`"


def quota(user: NoisyUser, size: int) -> Noise:
    user.site.fleet.ctl("quota", "set", "repo", "noisy", "--max-cpus", 16)
    cells = {"i": list(range(1000 * size))}
    user.push(a={"run": "sleep 600", "runs_on": {"cpus": 4}, "priority": 9, "matrix": cells})
    yield ""
    user.start()
    yield f"{1000 * size:,} long jobs of high priority, capped at half of the host"


def deep_folders(user: NoisyUser, size: int) -> Noise:
    nest = f"import os\nfor _ in range({6000 * size}): os.mkdir('n'); os.chdir('n')"
    user.push(a={"run": f'{sys.executable} -c "{nest}"'})
    state = user.site.fleet.agents["one"].state_dir
    search: list[Argument] = ["find", state, "-maxdepth", 6, "-name", "n"]
    yield ""
    for _ in user.throughout():
        succeed(user, user.start())
        user.wait_until(lambda: not execute(search, status=None).text, "the workspace's removal")
    yield f"Workspaces {6000 * size:,} folders deep, one after another"


def tiny_outputs(user: NoisyUser, size: int) -> Noise:
    script = (
        f"mkdir out; for i in $(seq {1000 * size}); do echo ${{{{ run.id }}}} $i > out/$i; done"
    )
    user.push(a={"run": script, "outputs": ["out"]})
    yield ""
    for _ in user.throughout():
        succeed(user, user.start())
    yield f"Jobs with {1000 * size:,} tiny outputs, one after another"


def followers(user: NoisyUser, size: int) -> Noise:
    user.push(a={"run": "for i in $(seq 600); do echo $i; sleep 1; done"})
    run = user.start()
    user.wait_for_words(run, "a", ": running")
    yield ""
    for _ in range(10 * size):
        caller = user.connect()
        for _ in range(10):
            for stream in (
                caller.call("WatchRun", run_id=run),
                caller.call("ReadLog", run_id=run, job="a", follow=True),
            ):
                next(stream)
                user.held.callback(stream.cancel)
    yield f"{200 * size:,} followers of a run and its log"


def evicting(user: NoisyUser, size: int) -> Noise:
    cells = {"i": list(range(500 * size))}
    job = {"run": "echo ${{ matrix.i }} > out", "outputs": ["out"], "matrix": cells}
    user.push(a=job)
    succeed(user, user.start())
    yield ""
    user.site.fleet.ctl("cache", "evict", "--repo", "noisy")
    user.site.fleet.ctl("cache", "prune")
    yield f"The eviction of {500 * size:,} results, and the sweep"


def submissions(user: NoisyUser, size: int) -> Noise:
    user.push(a={"run": "true", "runs_on": NOWHERE})
    yield ""
    yield f"{submit_many(user, 500 * size)}, each submitted as soon as the last is answered"


def sign_ins(user: NoisyUser, size: int) -> Noise:
    host, _, port = user.site.fleet.server.address.rpartition(":")
    stranger = user.connect("wrong")
    yield ""
    for _ in range(200 * size):
        user.held.enter_context(socket.create_connection((host, int(port))))
    for _ in range(2000 * size):
        with contextlib.suppress(grpc.RpcError):
            stranger.call("ListRuns")
    yield f"{200 * size:,} idle connections and {2000 * size:,} failed sign-ins"


CASES: dict[str, Case] = {
    case.__name__: case
    for case in (
        *(registry, git_host, repository, collecting, planning, big_order, tags, scripts),
        *(shapes, quota, deep_folders, tiny_outputs, followers, evicting, submissions, sign_ins),
    )
}
