#!/usr/bin/python3
"""Shows that the fault simulation catches bugs, by planting some in a copy of the code.

usage: tests/faults/plant.py BUILD_FOLDER

The folder must hold a built buildml-faults. Neither it nor the source is changed.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SEEDS = 2000


@dataclass(frozen=True)
class Bug:
    name: str
    file: str
    right: str
    wrong: str


BUGS = [
    Bug(
        "an attempt that was given up on holds nothing while it is stopped",
        "server/scheduler/reports.cc",
        "agent.allocations.size() < most",
        "agent.allocations.size() > most",
    ),
    Bug(
        "a cluster gets Pods beyond its namespace's quota",
        "server/scheduler/cluster_pods.cc",
        "  quota_.Take(pod.grant);\n",
        "",
    ),
    Bug(
        "a job starts before the helpers that it displaces are gone",
        "server/scheduler/placement.cc",
        "if (placement.displaces_helpers) return AwaitHelpers(execution, placement);",
        "if (placement.displaces_helpers) AwaitHelpers(execution, placement);",
    ),
    Bug(
        "a preempted job is charged a retry",
        "server/scheduler/attempts.cc",
        "  if (WasInterrupted(outcome)) return true;\n",
        "",
    ),
    Bug(
        "a job that is not safe to repeat is handed back",
        "server/scheduler/preemption_rules.cc",
        "return running.record.terms().repeatable() && !running.record.stopping() &&",
        "return !running.record.stopping() &&",
    ),
    Bug(
        "a lease goes on running while the server is down",
        "server/scheduler/fleet.cc",
        "ReplaceInventory(agent, std::move(indexed));\n  StartLease(agent.name(), now);",
        "ReplaceInventory(agent, std::move(indexed));\n"
        "  StartLease(agent.name(), FromProto(record.since_time()));\n  awake_ = now;",
    ),
    Bug(
        "a restart forgets which jobs have their turn",
        "server/scheduler/taking_turns.cc",
        "  if (job.has_turn()) turns_.Hold(run, index);\n",
        "",
    ),
    Bug(
        "the scheduler's memory is kept after a failed commit",
        "server/loop/persistent_scheduler.cc",
        "    scheduler_.reset();\n",
        "",
    ),
    Bug(
        "a retry keeps a matrix that was computed from the job's earlier values",
        "server/scheduler/growth.cc",
        "    record.clear_matrix();\n",
        "",
    ),
    Bug(
        "a group is published without the cells that are yet to be computed",
        "server/scheduler/growth.cc",
        "    members.push_back(placeholder);\n",
        "",
    ),
    Bug(
        "a restarted agent launches a job again unless it has a result",
        "agent/logic/attempt_state_machine.cc",
        "launched_ = recovered.launched;",
        "launched_ = recovered.has_result;",
    ),
    Bug(
        "a restart forgets the deadline of an approval",
        "server/scheduler/runs.cc",
        "WatchApprovalDeadline({added.id(), index}, job.approval());",
        "",
    ),
    Bug(
        "an approval stands for whatever its job has become",
        "server/scheduler/approvals.cc",
        "was_approved && record.approval_subject() == request->subject",
        "was_approved",
    ),
    Bug(
        "the barrier lets a waiter through before the bucket has its commit",
        "server/loop/barrier.cc",
        "  if (has_written) ++changes_;\n",
        "  if (has_written) changes_ = std::max<int64_t>(changes_, 1);\n",
    ),
]


def build_mutant(bug: Bug, build: Path, scratch: Path) -> Path:
    text = (ROOT / bug.file).read_text()
    if text.count(bug.right) != 1:
        sys.exit(f"{bug.file} has changed; plant this another way: {bug.name}")
    copy = scratch / bug.file
    copy.parent.mkdir(parents=True)
    copy.write_text(text.replace(bug.right, bug.wrong))

    # A folder is compiled as one unit, which finds the copy first. The linker then takes the
    # unit's symbols from the object, and nothing from the library.
    unit = "_".join(Path(bug.file).parent.parts) + ".cc"
    entries = json.loads((build / "compile_commands.json").read_text())
    entry = next(entry for entry in entries if entry["file"].endswith(f"/units/{unit}"))
    compiler, *flags = shlex.split(entry["command"])
    mutant_object = str(scratch / "mutant.o")
    flags[flags.index("-o") + 1] = mutant_object
    subprocess.run([compiler, f"-I{scratch}", *flags], cwd=build, check=True)

    commands = subprocess.check_output(
        ["ninja", "-t", "commands", "buildml-faults"], cwd=build, text=True
    )
    link = [word for word in shlex.split(commands.splitlines()[-1]) if word not in (":", "&&")]
    program = scratch / "buildml-faults"
    link[link.index("-o") + 1] = str(program)
    subprocess.run([link[0], mutant_object, *link[1:]], cwd=build, check=True)
    return program


def main() -> int:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    missed = 0
    for bug in BUGS:
        with tempfile.TemporaryDirectory() as scratch:
            program = build_mutant(bug, Path(sys.argv[1]).resolve(), Path(scratch))
            played = subprocess.run(
                [program, "0", str(SEEDS)], capture_output=True, text=True, check=False
            )
        if played.returncode == 0:
            missed += 1
            print(f"MISSED in {SEEDS} seeds: {bug.name}")
        else:
            lines = played.stdout.splitlines()
            print(f"caught: {bug.name}", *dict.fromkeys([lines[0], lines[-1]]), sep="\n  ")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
