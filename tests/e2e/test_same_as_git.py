"""A workspace equals what git checks out, and that of a working tree equals the disk."""

import os
import random
import shutil
from pathlib import Path

import pytest

from harness.caching import add_submodule, built, library, register, why
from harness.project import Project
from harness.tools import execute, tool

pytestmark = pytest.mark.host_jobs_only

# What `git lfs install` and a user who allows local submodules would have set.
SETTINGS = [
    *("-c", "filter.lfs.process=git-lfs filter-process", "-c", "filter.lfs.required=true"),
    *("-c", "protocol.file.allow=always"),
]
ATTRIBUTES = """\
[attr]large filter=lfs -text
*.bin filter=lfs -text
*.dat large
*.auto text=auto
*.bat text eol=crlf
*.sh text eol=lf
*.old crlf=input
*.id ident
*.ps1 text working-tree-encoding=UTF-16LE eol=crlf
*.rot filter=rot
*.subst export-subst
*.private export-ignore
"""
CONTENT = {
    "plain": b"one\r\ntwo\n",
    "empty": b"",
    'it\'s "odd" \\ é\nname.auto': b"one\r\ntwo\r\n",
    "src/a.auto": b"one\r\ntwo\r\n",
    "src/a.bat": b"one\ntwo\n",
    "src/b.bat": b"one\r\ntwo\r\n",
    "src/a.sh": b"one\r\n",
    "src/a.old": b"one\r\n",
    "src/a.id": b"$Id$\n",
    "src/a.ps1": "one\r\n".encode("utf-16-le"),
    "src/a.rot": b"secret\n",
    "src/a.subst": b"$Format:%H$\n",
    "src/a.private": b"kept\n",
    "src/a.bin": random.Random(1).randbytes(200_000),
    "src/twin.dat": random.Random(1).randbytes(200_000),
    "src/empty.bin": b"",
    "src/tool.bin": b"#!/bin/sh\n",
    "src/raw/.gitattributes": b"*.bat -text\n*.bin !filter\n",
    "src/raw/c.bat": b"one\n",
    "src/raw/c.bin": b"not in LFS\n",
    "huge/left.bin": b"a clone leaves this one a pointer",
}


def listing(top: Path) -> dict[str, object]:
    """Each file's bytes and executable bit, and each link's target, outside .git."""
    found: dict[str, object] = {}
    for path in top.rglob("*"):
        name = path.relative_to(top)
        if ".git" in name.parts:
            continue
        if path.is_symlink():
            found[str(name)] = os.readlink(path)
        elif path.is_file():
            found[str(name)] = (path.read_bytes(), bool(path.stat().st_mode & 0o100))
    return found


def under(prefix, files):
    return {name: file for name, file in files.items() if name.startswith(prefix)}


def git(folder, *arguments):
    return execute(["git", *SETTINGS, *arguments], cwd=folder).text.strip()


def clone(origin, to, *flags):
    git(origin.path, "clone", *flags, f"file://{origin.path}", to)
    git(to, "lfs", "install", "--local")
    return to


def filled(path):
    """A repository with a file of every ordinary kind, and a tag behind its tip."""
    tool("git-lfs")
    project = Project(path)
    project.git("lfs", "install", "--local")
    project.git("config", "filter.rot.clean", "tr a-z n-za-m")
    project.git("config", "uploadpack.allowFilter", "true")
    project.write(".gitattributes", ATTRIBUTES)
    project.write(".lfsconfig", "[lfs]\nfetchexclude = other, huge/\n")
    for name, content in CONTENT.items():
        project.write(name, content)
    (path / "src/tool.bin").chmod(0o755)
    (path / "src/link.bin").symlink_to("a.bin")
    (path / "dangling").symlink_to("/nowhere")
    project.commit()
    project.git("tag", "--annotate", "--message", "Release", f"{path.name}-1.0")
    project.write("plain", "later")
    project.commit()
    return project


class Copies:
    """Runs jobs that copy their workspaces to where the test can read them."""

    def __init__(self, ctl, folder):
        self.ctl = ctl
        self.folder = folder
        folder.mkdir()

    def pipeline(self, project, **jobs):
        lines = [
            f'  {name}: {{{keys}, run: "cp -a . {self.folder}/{name}"}}'
            for name, keys in jobs.items()
        ]
        return project.pipeline("jobs:\n" + "\n".join(lines) + "\n")

    def run(self, *arguments):
        for copy in self.folder.iterdir():
            shutil.rmtree(copy)
        return self.ctl.run(*arguments, "--no-cache")

    def __getitem__(self, job):
        return self.folder / job


@pytest.fixture
def copies(agent, ctl, tmp_path):
    return Copies(ctl, tmp_path / "copies")


def test_a_workspace_is_what_git_checks_out(ctl, copies, tmp_path):
    project, vendor, extra = (filled(tmp_path / name) for name in ("main", "vendor", "extra"))
    inner = library(tmp_path / "inner", deep="nested")
    inner.git("tag", "lightweight")
    add_submodule(vendor, "../inner", "inner")
    vendor.commit()
    add = ("-c", "protocol.file.allow=always", "submodule", "add")
    project.git(*add, "--name", "a.name with spaces", "--branch", "main", "../vendor", "src/vendor")
    project.git(*add, "../inner", "optional")
    project.git("config", "--file", ".gitmodules", "submodule.optional.update", "none")
    project.git("config", "--file", ".gitmodules", "submodule.optional.url", "../unreachable")
    project.git("config", "--file", ".gitmodules", "submodule.a.name with spaces.ignore", "all")
    copies.pipeline(
        project,
        whole="submodules: true",
        some="submodules: true, sources: [src/]",
        other=f"sources: [], checkouts: {{extra: {{repo: {extra.path}}}}}",
    )
    copies.run(*register(ctl, project))

    expected = clone(project, tmp_path / "expected", "--recurse-submodules")
    assert (expected / "src/vendor/src/a.bin").read_bytes() == CONTENT["src/a.bin"]
    assert listing(copies["whole"]) == listing(expected)
    assert listing(copies["some"]) == under("src/", listing(expected))
    assert listing(copies["other"] / "extra") == listing(clone(extra, tmp_path / "expected-extra"))
    describe = ("git", "describe", "--tags", "--dirty")
    for folder in (".", "src/vendor", "src/vendor/inner"):
        said = execute(describe, cwd=copies["whole"] / folder).text.strip()
        assert said == git(expected / folder, *describe[1:])
    assert execute(describe, cwd=copies["other"] / "extra").text.startswith("extra-1.0-1-g")
    execute(["git", "reset", "--hard"], cwd=copies["whole"])
    assert listing(copies["whole"]) == listing(expected)


def test_a_working_tree_is_what_is_on_the_disk(ctl, copies, tmp_path):
    project, vendor = filled(tmp_path / "main"), filled(tmp_path / "vendor")
    flags = {"assumed": "--assume-unchanged", "skipped": "--skip-worktree"}
    for name in [*flags, *(f"{name}-gone" for name in flags), "both", "mode", "conflict"]:
        project.write(f"src/{name}", "committed")
    project.write("src/local.txt", "one\r\n")
    project.write(".git/info/attributes", "local.txt text\n")
    for name in ("edited", "unpushed", "clean"):
        project.git(*SETTINGS, "submodule", "add", "../vendor", f"src/{name}")
        project.git("config", f"submodule.src/{name}.ignore", "all")
        project.git("-C", f"src/{name}", "lfs", "install", "--local")
    file = copies.pipeline(
        project, whole="submodules: true", some="submodules: true, sources: [src/]"
    )
    project.commit()

    for name, flag in flags.items():
        project.git("update-index", flag, f"src/{name}", f"src/{name}-gone", "src/both")
        project.write(f"src/{name}", "changed")
        (project.path / f"src/{name}-gone").unlink()
    project.write("src/both", "changed")
    project.git("config", "core.fileMode", "false")
    (project.path / "src/mode").chmod(0o755)
    project.write("src/intended", "new")
    project.git("add", "--intent-to-add", "src/intended")
    blob = project.git("rev-parse", "HEAD:src/conflict")
    stages = f"0 {'0' * 40}\tsrc/conflict\n" + "".join(
        f"100644 {blob} {stage}\tsrc/conflict\n" for stage in (2, 3)
    )
    execute(["git", "update-index", "--index-info"], cwd=project.path, stdin=stages.encode())
    project.write("src/conflict", "resolved")
    project.write("src/a.bin", b"changed in LFS")
    project.write("src/new.dat", b"new in LFS")
    project.write("src/edited/src/a.bin", b"changed in a submodule")
    project.write("src/edited/untracked", "new")
    (project.path / "src/edited/plain").unlink()
    project.write("src/unpushed/plain", "only here")
    project.git("-C", "src/unpushed", "commit", "--all", "--message", "Local")
    library(project.path / "src/cloned", name="an untracked repository")
    before = listing(project.path / ".git")

    assert copies.run(file)["dirty"]
    assert listing(copies["whole"]) == listing(project.path)
    assert listing(copies["some"]) == under("src/", listing(project.path))
    assert listing(project.path / ".git") == before
    changed = execute(["git", "diff", "--name-only"], cwd=copies["whole"]).text.split()
    assert "src/a.bin" in changed
    assert not {"src/twin.dat", "src/a.rot", "src/a.auto"} & set(changed)
    said = execute(["git", "describe", "--dirty"], cwd=copies["whole"] / "src/edited").text
    assert said == vendor.git("describe") + "-dirty\n"


@pytest.mark.parametrize(
    "flags",
    [
        "--depth=1",
        "--filter=blob:none",
        "--filter=tree:0",
        "--shared --config=core.splitIndex=true --config=index.version=4",
        "--separate-git-dir=../elsewhere --config=core.autocrlf=true",
        "--config=core.ignoreStat=true",
    ],
)
def test_every_kind_of_clone_can_be_run(copies, tmp_path, flags):
    project = filled(tmp_path / "main")
    copies.pipeline(project, whole="cache: false")
    project.commit()
    tree = tmp_path / "tree"
    git(project.path, "clone", *flags.split(), "--no-tags", source_for(flags, project), tree)
    git(tree, "lfs", "install", "--local")
    (tree / "src/a.private").write_text("changed")
    copies.run(tree / ".buildml/ci.yml")
    assert listing(copies["whole"]) == listing(tree)


def source_for(flags, project):
    """Git shares objects only with a path, and leaves some out only for a URL."""
    return project.path if "--shared" in flags else f"file://{project.path}"


def test_what_a_clone_has_not_written_yet_is_as_committed(copies, tmp_path):
    project = filled(tmp_path / "main")
    copies.pipeline(project, whole="cache: false")
    project.commit()
    expected = listing(clone(project, tmp_path / "expected"))

    sparse = clone(project, tmp_path / "sparse", "--sparse", "--filter=blob:none")
    git(sparse, "sparse-checkout", "set", "--sparse-index", ".buildml")
    assert not copies.run(sparse / ".buildml/ci.yml")["dirty"]
    assert listing(copies["whole"]) == expected
    (sparse / "src").mkdir()
    (sparse / "src/a.private").write_text("outside the cone")
    copies.run(sparse / ".buildml/ci.yml")
    assert listing(copies["whole"]) == expected | {"src/a.private": (b"outside the cone", False)}

    project.git("clone", ".", tmp_path / "without-lfs")
    assert (tmp_path / "without-lfs/src/a.bin").read_text().startswith("version https://")
    copies.run(tmp_path / "without-lfs/.buildml/ci.yml")
    assert listing(copies["whole"]) == expected


def test_tags_and_attributes_are_part_of_the_key(agent, ctl, project, tmp_path):
    dep = library(tmp_path / "dep", name="dep")
    add_submodule(project, "../dep", "sub")
    project.write("src/a.bat", "one\n")
    project.write("docs/index", "text")
    project.pipeline(f"""
        x-job: &job {{cache: true, run: "true"}}
        jobs:
          submodule: {{<<: *job, submodules: true}}
          checkout: {{<<: *job, sources: [], checkouts: {{dep: {{repo: {dep.path}}}}}}}
          files: {{<<: *job, submodules: true, sources: [sub/, src/]}}
          docs: {{<<: *job, sources: [docs/]}}
        """)
    arguments = register(ctl, project)
    ctl.run(*arguments)

    dep.git("tag", "v3.5")
    run = ctl.run(*arguments)
    assert built(run) == {"submodule", "checkout"}
    assert "tag v3.5 in sub was added" in why(ctl, run.id, "submodule")

    project.write(".gitattributes", "*.bat eol=crlf\n")
    project.commit()
    run = ctl.run(*arguments)
    assert built(run) == {"submodule", "files"}
    assert "git attributes was added" in why(ctl, run.id, "files")
