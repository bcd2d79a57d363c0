"""The pages of runs, jobs and agents. Screenshots are left in the test's temporary folder."""

import http.client

from harness.project import Project
from harness.waiting import PATIENCE_SECONDS, wait_until

MARKUP = "<img/src=x/onerror=document.title='pwned'>"
BRANCH = f'fix/{MARKUP}"&amp;'
FILE = "a <b>#1?.html"


def texts(browser, selector):
    """In one step, since a live page replaces its parts."""
    script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent.trim())"
    return browser.execute_script(script, selector)


def log_ends_with(browser, text):
    return "".join(texts(browser, "#log")).endswith(text)


def click(browser, selector):
    browser.execute_script("document.querySelector(arguments[0]).click()", selector)


def test_a_run_is_followed_in_a_browser(fleet, ctl, project, make_gate, browser, tmp_path):
    printing, ending = make_gate(), make_gate()
    project.pipeline(f"""
        name: wheels <i>
        jobs:
          lint: {{run: exit 3, allow_failure: true}}
          build:
            matrix:
              python: [3.10, 3.12]
              target: [cpu, cu128, <u>]
              exclude: [{{python: 3.10, target: cpu}}]
            run: echo "<script>document.title='pwned'</script>" > '{FILE}'
            outputs: ["*.html"]
          test:
            needs: [build]
            run: |
              echo "{MARKUP}</pre>"
              printf '\\033[31mred\\033[0m\\n10%%\\r100%%\\n\\342\\202'
              {printing.wait}
              printf '\\254 later\\n'
              {ending.wait}
    """)
    project.commit()
    project.git("branch", BRANCH)
    ctl("repo", "add", "demo", project.path)
    fleet.add_agent(cpus=4)
    run = ctl.start(".buildml/ci.yml", "--repo", "demo", "--ref", BRANCH)
    ctl.wait_for_log(run, "test", "\x1b[31mred\x1b[0m")
    ctl.wait_for_job(run, "lint", "failed")
    token = ctl.json("token", "create", "viewer", "--role", "read")["secret"]

    def look(name):
        assert texts(browser, "main img, main script, main i, main u, main b, #log *") == []
        assert browser.title.endswith("buildml")
        browser.save_screenshot(str(tmp_path / f"{name}.png"))

    browser.get(f"http://__token__:{token}@{fleet.server.http_address}/login")
    assert BRANCH in texts(browser, "td")
    look("runs")
    browser.get(f"http://{fleet.server.http_address}/agents")
    assert {"one", "ready", "test"} <= set(texts(browser, "td"))
    look("agents")

    browser.get(f"http://{fleet.server.http_address}/runs/{run}")
    assert texts(browser, "h1") == ["wheels <i> #1 running"]
    assert BRANCH in texts(browser, "dd")
    assert set(texts(browser, ".grid th")) == {
        *("python=3.10", "python=3.12", "target=cpu", "target=cu128", "target=<u>")
    }
    assert len(texts(browser, ".grid .cell.succeeded")) == 5
    build, test = texts(browser, ".timeline .critical a")
    assert (build.startswith("build["), test) == (True, "test")
    assert any("3" in reason for reason in texts(browser, ".reason"))
    look("run")
    click(browser, "a[href*='/files/']")

    def downloaded():
        # The file may be there, empty, before it is whole.
        return "".join(file.read_text() for file in tmp_path.glob("downloads/*.html"))

    assert wait_until(downloaded, "the download") == "<script>document.title='pwned'</script>\n"

    click(browser, ".cell[title=test]")
    start = f"{MARKUP}</pre>\nred\n100%"
    wait_until(lambda: log_ends_with(browser, start), "the log's start")
    assert browser.get_log("browser") == []
    fleet.server.kill()
    wait_until(lambda: "out of reach" in texts(browser, "#notice")[0], "word of the outage")
    fleet.server.start()
    printing.open()
    wait_until(lambda: log_ends_with(browser, f"{start}\n€ later"), "the log to go on")
    ending.open()
    wait_until(lambda: texts(browser, "h1 .badge") == ["succeeded"], "the page to show the end")
    wait_until(lambda: texts(browser, "#log.ended"), "the log to end")
    look("job")


def test_who_sees_which_pages(fleet, ctl, api, agent, project, tmp_path):
    def get(path, token=""):
        connection = http.client.HTTPConnection(fleet.server.http_address, timeout=PATIENCE_SECONDS)
        connection.request(
            "GET", path, headers={"Authorization": f"Bearer {token}"} if token else {}
        )
        with connection.getresponse() as reply:
            return reply.status, reply.read().decode(), reply.headers

    def statuses(run, token=""):
        paths = ("", "/jobs/0", "/jobs/0/log", "/jobs/0/log?offset=0", "/jobs/0/files/out")
        return {get(f"/runs/{run}{path}", token)[0] for path in paths}

    closed = Project(tmp_path / "closed")
    for name, source in (("open", project), ("closed", closed)):
        file = source.pipeline("jobs: {build: {run: echo made | tee out, outputs: [out]}}")
        source.commit()
        repo = {"name": name, "url": str(source.path), "is_public": name == "open"}
        assert api.call("buildml.v1.RepoService.AddRepo", {"repo": repo}).message
    public, private = (ctl.run(".buildml/ci.yml", "--repo", name).id for name in ("open", "closed"))
    tree = ctl.run(project.path / file.relative_to(closed.path))
    assert tree["repository"] == "open"
    token = ctl.json("token", "create", "viewer", "--role", "read", "--repo", "open")["secret"]
    admin = fleet.server.token()

    assert statuses(public) == statuses(public, "expired") == {200}
    assert statuses(private) == statuses(tree.id) == statuses(99) == {401}
    assert statuses(private, token) == statuses(99, token) == {404}
    assert statuses(tree.id, token) == statuses(private, admin) == {200}
    for viewer, expected in (("", {public}), (token, {public, tree.id})):
        listing = get("/runs", viewer)[1]
        assert {run for run in (public, private, tree.id) if f'runs/{run}"' in listing} == expected
    assert "closed" in get("/runs", admin)[1]
    assert get("/runs?repo=closed")[0] == get("/runs?repo=absent")[0] == 401

    _, body, headers = get(f"/runs/{public}/jobs/0/files/out")
    assert (body, headers["Content-Disposition"].split(";")[0]) == ("made\n", "attachment")
    assert "default-src 'none'" in get(f"/runs/{public}")[2]["Content-Security-Policy"]
    assert get(f"/runs/{public}/jobs/0/log?offset=-3")[1] == "de\n"
    for path in ("jobs/1", "jobs/-1", "jobs/0/files/../x", "jobs/0/log?attempt=2", "other"):
        assert get(f"/runs/{public}/{path}")[0] == 404
    assert get("/runs?before=x")[0] == 400
