"""Signed statements of how files and images were built."""

import base64
import hashlib
import json

from harness.engines import BUSYBOX
from harness.tools import execute

PIPELINE = """
    jobs:
      build: {cache: true, sources: [src], run: cp src made, outputs: [made]}
      test: {needs: [build], run: echo passed > report, outputs: [report]}
      quiet: {run: "true"}
    """


def parameters(statement):
    definition = statement["predicate"]["buildDefinition"]
    return definition["externalParameters"] | definition["internalParameters"]


def dependencies(statement):
    listed = statement["predicate"]["buildDefinition"]["resolvedDependencies"]
    return {item["name"]: item["digest"] for item in listed}


def verify_with_openssl(envelope, key):
    kind, payload = envelope["payloadType"].encode(), base64.b64decode(envelope["payload"])
    message, signature = key.with_name("message"), key.with_name("signature")
    message.write_bytes(b"DSSEv1 %d %b %d %b" % (len(kind), kind, len(payload), payload))
    signature.write_bytes(base64.b64decode(envelope["signatures"][0]["sig"]))
    command = ["openssl", "pkeyutl", "-verify", "-rawin", "-pubin", "-inkey", key]
    execute([*command, "-in", message, "-sigfile", signature])
    return json.loads(payload)


def test_a_file_is_traced_to_the_run_that_built_it(make_fleet, project, lone_ctl, tmp_path):
    fleet = make_fleet({"retention": {"max_size": "1B"}})
    fleet.add_agent()
    ctl = fleet.ctl
    project.pipeline(PIPELINE)
    file = project.write("src", "content")
    digest = hashlib.sha256(b"content").hexdigest()
    first_commit = project.commit()
    ctl("repo", "add", "app", project.path)
    first = ctl.run(".buildml/ci.yml", "--repo", "app", "--ref", "main")
    second_commit = project.commit()
    second = ctl.run(".buildml/ci.yml", "--repo", "app", "--ref", "main")
    assert second.job("build")["cached"]

    key, saved = tmp_path / "key.pem", tmp_path / "saved.jsonl"
    key.write_text(ctl("provenance", "key").text)
    built, tested = ctl.json("provenance", "get", second.id, "-o", saved)["statements"]
    envelopes = [json.loads(line) for line in saved.read_text().splitlines()]
    assert [verify_with_openssl(envelope, key) for envelope in envelopes] == [built, tested]
    assert built["_type"] == "https://in-toto.io/Statement/v1"
    assert built["predicateType"] == "https://slsa.dev/provenance/v1"
    assert built["subject"] == [{"name": "made", "digest": {"sha256": digest}}]
    assert (parameters(built)["runId"], parameters(built)["commit"]) == (first.id, first_commit)
    assert dependencies(tested) == {
        "source": {"gitCommit": second_commit},
        "input build/made": {"sha256": digest},
    }

    assert ctl.json("cache", "prune")["expired"] > 0
    assert ctl.show(first.id).job("build")["expired"]
    fleet.server.stop()
    fleet.server.start()
    assert ctl.json("provenance", "verify", file, "--key", key)["statements"] == [built]

    def offline(*flags, status=1):
        arguments = ["provenance", "verify", file, "--key", key, "--from", saved, *flags]
        return lone_ctl(*arguments, status=status)

    shown = offline("--repo", "app", "--commit", first_commit, "--protected", status=0).text
    assert f"run {first.id}, job build" in shown
    assert f"from commit {first_commit}" in offline("--commit", second_commit).error
    assert "in the repository app" in offline("--repo", "other").error
    file.write_text("changed")
    assert "has no statement about" in offline().error
    assert not ctl.json("provenance", "verify", file, status=1)["verified"]
    built["subject"][0]["digest"]["sha256"] = hashlib.sha256(b"changed").hexdigest()
    envelopes[0]["payload"] = base64.b64encode(json.dumps(built).encode()).decode()
    saved.write_text(json.dumps(envelopes[0]))
    assert "signature" in offline().error

    dirty = ctl.run(project.path / ".buildml/ci.yml")
    assert "--unprotected accepts" in ctl("provenance", "verify", file, status=1).error
    assert f"run {dirty.id}," in ctl("provenance", "verify", file, "--unprotected").text
    assert "in the scope" in ctl("provenance", "verify", file, "--protected", status=1).error
    ctl("provenance", "verify", file, "--protected", "--unprotected", status=2)
    ctl("provenance", "get", dirty.id, "-o", saved)
    assert "in the scope" in offline().error
    offline("--unprotected", status=0)
    refused = ctl(
        "provenance", "verify", file, "--unprotected", "--commit", second_commit, status=1
    )
    assert "uncommitted changes" in refused.error

    ctl("repo", "add", "other", project.path)
    token = ctl.json("token", "create", "t", "--role", "read", "--repo", "other")["secret"]
    stranger = {"BUILDML_TOKEN": token}
    assert "no statement" in ctl("provenance", "verify", file, env=stranger, status=1).error
    assert "no run" in ctl("provenance", "get", first.id, env=stranger, status=2).error


def test_images_have_paged_statements_that_outlast_the_run(
    fleet, agent, ctl, api, project, registry
):
    file = project.pipeline(f"""
        jobs:
          build:
            image: {BUSYBOX}
            run: echo made > /made
            commit_image: {{tags: [{registry.address}/built:1]}}
          copy:
            needs: [build]
            mirror: {{from: "${{{{ needs.build.image }}}}", to: [{registry.address}/copy:1]}}
        """)
    image = ctl.run(file).job("copy")["images"]["image"]
    digest = {"sha256": image.rpartition(":")[2]}
    built, copied = ctl.json("provenance", "verify", image, "--unprotected")["statements"]
    assert built["subject"] == [{"name": f"{registry.address}/built", "digest": digest}]
    assert BUSYBOX in dependencies(built)
    assert copied["subject"] == [{"name": f"{registry.address}/copy", "digest": digest}]
    assert dependencies(copied)[f"{registry.address}/built"] == digest

    def page(**fields):
        return api.call("buildml.v1.ProvenanceService/ListProvenance", digest | fields).message

    first = page(page_size=1)
    rest = page(page_token=first["next_page_token"])
    assert first["envelopes"] + rest["envelopes"] == page()["envelopes"]
    assert (len(first["envelopes"]), rest["next_page_token"]) == (1, "")

    fleet.server.stop()
    fleet.server.config = {"retention": {"max_age": "1ms", "history": "1ms"}}
    fleet.server.start()
    assert ctl.json("cache", "prune")["deleted_runs"] == 1
    assert ctl.json("provenance", "verify", image, "--unprotected")["statements"] == [built, copied]
