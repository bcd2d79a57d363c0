#include "agent/workspace/checkout.h"

#include <fcntl.h>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"
#include "agent/workspace/mirrors.h"
#include "tests/support/testing.h"

namespace buildml::agent {
namespace {

using testing::ErrorOf;
using testing::Has;
using testing::Ok;

// A repository that stands for the server's, and an agent's mirrors of it.
class Source {
 public:
  Source() {
    for (const Path& folder : {upstream, top.path() / "tmp"}) Ok(MakeDirectories(folder));
    Shell(upstream, "git init -q -b main");
  }

  static std::string Shell(const Path& folder, const std::string& script) {
    const std::string out = Ok(RunChecked({.argv = {"sh", "-ec", script},
                                           .env = {{"GIT_CONFIG_GLOBAL", "/dev/null"},
                                                   {"GIT_AUTHOR_NAME", "a"},
                                                   {"GIT_AUTHOR_EMAIL", "a@example.org"},
                                                   {"GIT_COMMITTER_NAME", "a"},
                                                   {"GIT_COMMITTER_EMAIL", "a@example.org"}},
                                           .directory = folder}));
    return std::string(absl::StripTrailingAsciiWhitespace(out));
  }

  std::string Commit(const std::string& script) const {
    return Shell(upstream, script + "\ngit add -A; git commit -qm change; git rev-parse HEAD");
  }

  static v1::Checkout At(const std::string& commit, const std::string& path = "") {
    v1::Checkout checkout;
    checkout.set_mirror("m");
    checkout.set_commit(commit);
    checkout.set_path(path);
    return checkout;
  }

  absl::Status Write(const v1::Checkout& checkout, const std::vector<std::string>& sources = {}) {
    Ok(MakeDirectories(workspace));
    const Cancelled never = [] { return false; };
    const auto fetch = [this](const v1::FetchSourceRequest& request, const Path& path) {
      ++fetches;
      const git::Repository server(upstream / ".git");
      const Fd pack = Ok(OpenFile(path, O_WRONLY | O_CREAT));
      const auto& held = request.holdings().commits();
      Ok(server.WritePack({request.wants().begin(), request.wants().end()},
                          {.commits = {held.begin(), held.end()}},
                          [&](absl::string_view bytes) { return WriteAll(pack.get(), bytes); }));
      fetched_bytes = Ok(FileSize(pack.get()));
      return server.Shallow();
    };
    return mirrors.Use(checkout, fetch, never, [&](const git::Repository& mirror) {
      return WriteCheckout(mirror, checkout, Ok(PathFilter::Parse(sources)), workspace, top.path(),
                           never);
    });
  }

  std::string InWorkspace(const std::string& script) const { return Shell(workspace, script); }

  const TempDir top = Ok(TempDir::Create());
  const Path upstream = top.path() / "upstream";
  const Path workspace = top.path() / "workspace";
  Mirrors mirrors{top.path() / "mirrors", top.path(), Trash(top.path())};
  int fetches = 0;
  int64_t fetched_bytes = 0;
};

TEST_CASE_METHOD(Source, "a checkout stands alone, with its history and tags and no other") {
  Commit("echo 1 >a; echo 1 >gone");
  const std::string tag = Shell(upstream, "git tag -am v1 v1; git rev-parse v1");
  const std::string head = Commit("echo 2 >a");
  const std::string later = Commit("echo 3 >a; echo new >b; rm gone");
  v1::Checkout checkout = At(head);
  checkout.set_snapshot(later);
  checkout.add_tags()->set_name("v1");
  checkout.mutable_tags(0)->set_object_id(tag);
  Ok(Write(checkout));

  mirrors.DropUnusedSince(absl::InfiniteFuture());
  CHECK(mirrors.List().empty());
  CHECK(InWorkspace("git fsck --strict; git rev-parse HEAD") == head);
  CHECK(InWorkspace("git status --short") == " M a\n D gone\n?? b");
  CHECK_THAT(InWorkspace("git describe --dirty"), Has("v1-1-g") && Has("-dirty"));
  CHECK(InWorkspace("git cat-file -e " + later + " || echo absent") == "absent");
}

TEST_CASE_METHOD(Source, "a working tree with no commit is all untracked files") {
  v1::Checkout checkout = At("");
  checkout.set_snapshot(Commit("echo 1 >a"));
  Ok(Write(checkout));
  CHECK(InWorkspace("git status --short; git rev-parse -q --verify HEAD || echo unborn") ==
        "?? a\nunborn");
}

TEST_CASE_METHOD(Source, "source that is here is written during another job's fetch") {
  const std::string held = Commit("echo 1 >a");
  Ok(Write(At(held)));
  Ok(RemoveTree(workspace));
  bool cancelled = false;
  const auto fetch = [&](const v1::FetchSourceRequest&, const Path& pack) {
    Ok(Write(At(held)));
    Ok(WriteFile(pack, "PACK"));
    cancelled = true;
    return std::vector<std::string>();
  };
  const auto read = [](const git::Repository&) { return absl::OkStatus(); };
  CHECK(absl::IsCancelled(mirrors.Use(
      At(Commit("echo 2 >a")), fetch, [&] { return cancelled; }, read)));
  CHECK(InWorkspace("cat a") == "1");
}

TEST_CASE_METHOD(Source, "a fetch folds a mirror's older refs once an hour, and loses no commit") {
  const std::string first = Commit("echo 1 >a");
  Ok(Write(At(first)));
  const Path mirror = top.path() / "mirrors/m.git";
  // Adds 300 commits that are dated after any real one, each with a ref.
  const auto add_refs = [&](const std::string& prefix) {
    Shell(mirror, "for n in $(seq 300); do echo commit refs/buildml/" + prefix +
                      "$n; echo \"committer a <a@example.org> $((4000000000 + n)) +0000\"; "
                      "echo data 1; echo " +
                      prefix + "; done | git fast-import --quiet");
  };
  const auto build = [&](const std::string& commit) {
    Ok(RemoveTree(workspace));
    Ok(Write(At(commit)));
    return Shell(mirror, "git for-each-ref | wc -l");
  };
  add_refs("x");
  // The chain, the newest 16 commits, and the one that is wanted, which does not lead to the first.
  CHECK(build(Commit("git checkout -q --orphan other; echo 2 >a")) == "18");
  Shell(mirror, "git gc --quiet --prune=now; git fsck --strict; git cat-file -e " + first);

  add_refs("y");
  CHECK(build(first) == "319");
  CHECK(InWorkspace("cat a") == "1");
}

TEST_CASE_METHOD(Source, "a shallow history stays usable") {
  Commit("echo 1 >a");
  const std::string head = Commit("echo 2 >a");
  Shell(upstream, "git rev-parse HEAD >.git/shallow");
  Ok(Write(At(head)));
  CHECK(InWorkspace("git fsck; git rev-list --count HEAD") == "1");
}

TEST_CASE_METHOD(Source, "a submodule shows as checked out") {
  const std::string inner = Commit("echo 1 >a");
  const std::string outer = Shell(upstream, R"(
    printf '[submodule "lib"]\npath = lib\nurl = ../lib\n' >.gitmodules
    git add .gitmodules; git update-index --add --cacheinfo "160000,$(git rev-parse HEAD),lib"
    git commit -qm outer; git rev-parse HEAD)");
  Ok(Write(At(outer)));
  Ok(Write(At(inner, "lib")));
  CHECK_THAT(InWorkspace("git submodule status"), Has(" " + inner + " lib"));
  CHECK(InWorkspace("git status --short").empty());
}

TEST_CASE_METHOD(Source, "a filtered checkout holds what is selected, as a whole one would") {
  v1::Checkout checkout = At(Commit(R"(
    mkdir src; echo 1 >src/a; echo 2 >src/tool; chmod +x src/tool; ln -s a src/link
    echo 3 >src/skip; echo 4 >docs; echo '* text eol=crlf' >.gitattributes)"),
                             "lib");
  checkout.set_filtered(true);
  Ok(Write(checkout, {"lib/src", "!**/skip", "docs"}));
  CHECK(InWorkspace("find . ! -type d | sort") == "./lib/src/a\n./lib/src/link\n./lib/src/tool");
  CHECK(Ok(ReadFile(workspace / "lib/src/a")) == "1\r\n");
  CHECK(InWorkspace("test -x lib/src/tool; readlink lib/src/link") == "a");
}

TEST_CASE_METHOD(Source, "a verbatim file is written as it is, and is fetched only once") {
  v1::Checkout checkout =
      At(Commit("echo pointer | tee a >b; echo '* text eol=crlf' >.gitattributes"));
  const auto verbatim = [this](const std::string& text) {
    return Shell(upstream, "a=$(seq 100000 | git hash-object -w --stdin); b=$(echo " + text + R"( |
        git hash-object -w --stdin); printf '100644 blob %s\t%s\n' $a a $b b | git mktree)");
  };
  checkout.set_verbatim_tree(verbatim("one"));
  Ok(Write(checkout));
  CHECK(Ok(ReadFile(workspace / "b")) == "one\n");
  CHECK(InWorkspace("git status --short").empty());
  CHECK(fetched_bytes > 100000);

  Ok(RemoveTree(workspace));
  checkout.set_verbatim_tree(verbatim("two"));
  Ok(Write(checkout));
  CHECK(InWorkspace("tail -qn1 a b") == "100000\ntwo");
  CHECK(fetched_bytes < 1000);
}

TEST_CASE_METHOD(Source, "a checkout is not written through a symlink or over other files") {
  const std::string head = Commit("ln -s .. out; mkdir full; echo 1 >full/a");
  Ok(Write(At(head)));
  CHECK_THAT(ErrorOf(Write(At(head, "out/escaped"))), Has("\"out\" is a symlink"));
  CHECK_FALSE(Exists(top.path() / "escaped"));
  CHECK_THAT(ErrorOf(Write(At(head, "full"))), Has("already holds files"));
  CHECK_THAT(ErrorOf(Write(At(head, "../x"))), Has("not inside the workspace"));
  CHECK_THAT(ErrorOf(Write(At(head, ".git/hooks"))), Has("git's own folder"));
}

TEST_CASE_METHOD(Source, "a tree that git will not write is the job's fault, not the mirror's") {
  const std::string commit = Shell(upstream, R"sh(
    tree=$(printf '100644 blob %s\t.git\n' "$(echo 1 | git hash-object -w --stdin)" | git mktree)
    git commit-tree -m odd "$tree")sh");
  CHECK(absl::IsInvalidArgument(Write(At(commit))));
  CHECK(fetches == 1);
}

TEST_CASE_METHOD(Source, "a mirror is fetched once, and again when it is damaged") {
  const std::string head = Commit("echo 1 >a");
  Ok(Write(At(head, "one")));
  Ok(Write(At(head, "two")));
  CHECK(fetches == 1);
  mirrors.DropUnusedSince(absl::Now() - absl::Hours(1));
  CHECK(mirrors.List() == std::vector<std::string>{"m"});
  Ok(RemoveTree(top.path() / "mirrors/m.git/objects/pack"));
  Ok(Write(At(head, "three")));
  CHECK(fetches == 2);
  CHECK(InWorkspace("cat three/a") == "1");
}

}  // namespace
}  // namespace buildml::agent
