"""What the tests of grants share."""

from harness.ctl import Ctl
from harness.fleet import Fleet
from harness.tools import Argument

PULL = ("--ref", "refs/pull/7/head")


def add_agent_in(fleet: Fleet, pool: str) -> None:
    """The agent is named after its pool."""
    agent = fleet.add_agent(pool, start=False)
    agent.token_file = agent.folder / "join.token"
    token = fleet.ctl("token", "create", f"join-{pool}", "--role", "join", "--pool", pool)
    agent.token_file.write_text(token.text)
    agent.start()


def refusals(client: Ctl, *arguments: Argument) -> dict[str, str]:
    """Why each job that `plan` finds in error would fail."""
    jobs = client.json("plan", *arguments)["jobs"]
    return {job["name"]: job["reason"] for job in jobs if job["verdict"] == "error"}
