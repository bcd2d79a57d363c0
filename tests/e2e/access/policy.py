"""Who may call what. Every RPC and HTTP route of the server must have a row here."""

from dataclasses import dataclass

from harness.ctl import Json

ADMINS = frozenset({"admin"})
RELEASERS = ADMINS | {"release"}
SUBMITTERS = RELEASERS | {"submit"}
READERS = SUBMITTERS | {"read"}
AGENTS = frozenset({"agent"})
JOINERS = frozenset({"join", "agent.token"})
UPLOADERS = ADMINS | {"upload"}
ANY_TOKEN = READERS | AGENTS | JOINERS | UPLOADERS
NO_TOKEN = frozenset({"none", "unknown", "revoked", "expired"})
ANYONE = ANY_TOKEN | NO_TOKEN


@dataclass(frozen=True)
class Rpc:
    roles: frozenset[str]
    # For a call that is open to tokens kept to repositories: a request for what belongs to the
    # repository "theirs", where $URL, $KEY and $BLOB are its own, as are run 1 and delivery 1 ...
    theirs: Json | None = None
    # ... and how that ends for a token kept to another. An OK reply must tell nothing of "theirs".
    code: str = "OK"
    audited: bool = False


ADMIN_ACT = Rpc(ADMINS, audited=True)
THEIR_RUN = {"run_id": 1}
THEIR_JOB = {"run_id": 1, "job": "their-job"}
THEIR_REF = {"request": {"repo_ref": {"repository": "theirs"}, "pipeline": ".buildml/ci.yml"}}
THEIR_TREE = {"request": {"working_tree": {"repository": "theirs"}, "pipeline": "ci.yml"}}
THEIR_FILES = {"index": "their-index", "selectors": [THEIR_RUN]}
THEIR_PROMOTION = {"source": "other", "destination": "their-index", "selectors": [THEIR_RUN]}
THEIR_WAY_OUT = {"source": "their-index", "repository": "pypi", "selectors": [THEIR_RUN]}
DENIED = "PERMISSION_DENIED"
ABSENT = "NOT_FOUND"

RPCS = {
    "AdminService/Backup": ADMIN_ACT,
    "AdminService/Check": ADMIN_ACT,
    "AdminService/PreviewRetention": Rpc(ADMINS),
    "AgentService/AppendLog": Rpc(AGENTS),
    "AgentService/Attach": Rpc(AGENTS),
    "AgentService/FetchSource": Rpc(AGENTS),
    "AgentService/GetLogin": Rpc(AGENTS),
    "AgentService/IssueIdToken": Rpc(AGENTS),
    "AuditService/ListAuditEntries": Rpc(ADMINS),
    "BlobService/DownloadBlob": Rpc(READERS | AGENTS, {"sha256": "$BLOB"}, DENIED),
    "BlobService/DownloadBlobs": Rpc(READERS | AGENTS, {"sizes": {"$BLOB": 7}}),
    "BlobService/FinishUpload": Rpc(ADMINS | AGENTS),
    "BlobService/PrepareUpload": Rpc(ADMINS | AGENTS),
    "BlobService/StatBlob": Rpc(ADMINS | AGENTS),
    "BlobService/UploadBlob": Rpc(ADMINS | AGENTS),
    "BlobService/UploadBlobs": Rpc(ADMINS | AGENTS),
    "BlobService/VerifyBlob": Rpc(READERS | AGENTS, {"sha256": "$BLOB"}, DENIED),
    "CacheService/EvictCompiles": ADMIN_ACT,
    "CacheService/EvictResults": ADMIN_ACT,
    "CacheService/GetResults": Rpc(READERS, {"key": "$KEY"}, ABSENT),
    "CacheService/ListResults": Rpc(READERS, {}),
    "CacheService/PruneStorage": ADMIN_ACT,
    "ComparisonService/AcceptGrowth": Rpc(RELEASERS, THEIR_RUN, ABSENT, audited=True),
    "ComparisonService/CompareRuns": Rpc(READERS, {"before_run_id": 1, "after_run_id": 1}, ABSENT),
    "CompileCacheService/HoldLease": Rpc(AGENTS),
    "CompileCacheService/ReadEntry": Rpc(AGENTS),
    "CompileCacheService/WriteEntry": Rpc(AGENTS),
    "CompileCacheService/WriteProfile": Rpc(AGENTS),
    "FleetService/DrainAgent": ADMIN_ACT,
    "FleetService/ListAgents": Rpc(READERS, {}),
    "FleetService/ListDemand": Rpc(READERS, {}, DENIED),
    "FleetService/RemoveAgent": ADMIN_ACT,
    "FleetService/ResumeAgent": ADMIN_ACT,
    "IdentityService/GetIssuer": Rpc(ADMINS),
    "IdentityService/PreviewClaims": Rpc(ADMINS),
    "IdentityService/RevokeIssuerKey": ADMIN_ACT,
    "IdentityService/RotateIssuerKey": ADMIN_ACT,
    "IndexService/CreateIndex": ADMIN_ACT,
    "IndexService/ListIndexFiles": Rpc(READERS, {"index": "their-index"}, ABSENT),
    "IndexService/ListIndexes": Rpc(READERS, {}),
    "IndexService/PromoteIndexFiles": Rpc(RELEASERS, THEIR_PROMOTION, ABSENT, audited=True),
    "IndexService/RemoveIndex": ADMIN_ACT,
    "IndexService/UpdateIndex": ADMIN_ACT,
    "IndexService/YankIndexFiles": Rpc(RELEASERS, THEIR_FILES, ABSENT, audited=True),
    "NotificationService/ListReceivers": Rpc(ADMINS),
    "NotificationService/TestReceiver": ADMIN_ACT,
    "ProfileService/ReadProfile": Rpc(READERS, THEIR_RUN, ABSENT),
    "PromotionService/StartPromotion": Rpc(RELEASERS, THEIR_WAY_OUT, ABSENT, audited=True),
    "ProvenanceService/GetProvenanceKey": Rpc(READERS, {}),
    "ProvenanceService/ListProvenance": Rpc(READERS, THEIR_RUN, ABSENT),
    "QuotaService/ClearQuota": ADMIN_ACT,
    "QuotaService/ListQuotas": Rpc(READERS, {}),
    "QuotaService/SetQuota": ADMIN_ACT,
    "RepoService/AddRepo": ADMIN_ACT,
    "RepoService/IdentifyTree": Rpc(SUBMITTERS, {"remote_urls": ["$URL"]}, DENIED),
    "RepoService/ListRepos": Rpc(READERS, {}),
    "RepoService/RemoveRepo": ADMIN_ACT,
    "RepoService/UpdateRepo": ADMIN_ACT,
    "RepoService/UploadTree": Rpc(SUBMITTERS, {"repository": "theirs"}, DENIED),
    "RunService/ApproveJob": Rpc(RELEASERS, THEIR_JOB, ABSENT, audited=True),
    "RunService/CancelRun": Rpc(SUBMITTERS, THEIR_RUN, ABSENT),
    "RunService/ExplainJob": Rpc(READERS, THEIR_JOB, ABSENT),
    "RunService/GetRun": Rpc(READERS, THEIR_RUN, ABSENT),
    "RunService/ListJobs": Rpc(READERS, THEIR_RUN, ABSENT),
    "RunService/ListRuns": Rpc(READERS, {}),
    "RunService/PlanRun": Rpc(SUBMITTERS, THEIR_TREE, DENIED),
    "RunService/ReadLog": Rpc(READERS, THEIR_JOB, ABSENT),
    "RunService/RejectJob": Rpc(RELEASERS, THEIR_JOB, ABSENT, audited=True),
    "RunService/RetryRun": Rpc(SUBMITTERS, THEIR_JOB, ABSENT),
    "RunService/SubmitRun": Rpc(SUBMITTERS, THEIR_REF, DENIED),
    "RunService/WatchRun": Rpc(READERS, THEIR_RUN, ABSENT),
    "SecretService/ListSecrets": Rpc(ADMINS),
    "SecretService/RemoveSecret": ADMIN_ACT,
    "SecretService/SetSecret": ADMIN_ACT,
    "ShellService/OpenShell": Rpc(SUBMITTERS, {"start": THEIR_JOB}, ABSENT, audited=True),
    "ShellService/ResumeJob": Rpc(SUBMITTERS, THEIR_JOB, ABSENT, audited=True),
    "ShellService/ServeShell": Rpc(AGENTS),
    "TokenService/CreateToken": ADMIN_ACT,
    "TokenService/GetOwnToken": Rpc(ANY_TOKEN, {}),
    "TokenService/Join": Rpc(JOINERS, audited=True),
    "TokenService/ListTokens": Rpc(ADMINS),
    "TokenService/RevokeToken": ADMIN_ACT,
    "TriggerService/GetDelivery": Rpc(READERS, {"delivery_id": 1}, ABSENT),
    "TriggerService/ListDeliveries": Rpc(READERS, {"repository": "theirs"}, DENIED),
    "TriggerService/ReplayDelivery": Rpc(SUBMITTERS, {"delivery_id": 1}, ABSENT, audited=True),
    "TriggerService/Trigger": Rpc(SUBMITTERS, {"repository": "theirs", "ref": "main"}, DENIED),
    "grpc.health.v1.Health/Check": Rpc(ANY_TOKEN, {}),
    "grpc.health.v1.Health/Watch": Rpc(ANY_TOKEN),
    "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": Rpc(ANY_TOKEN),
}


@dataclass(frozen=True)
class Route:
    roles: frozenset[str]
    # What is asked for.
    path: str
    # The statuses of a refusal.
    refusals: tuple[int, ...] = (401, 403)


# As endpoints.json lists them, and as they answer on loopback.
ROUTES = {
    "GET /": Route(ANYONE, "/"),
    "GET /.well-known/jwks.json": Route(ANYONE, "/.well-known/jwks.json"),
    "GET /.well-known/openid-configuration": Route(ANYONE, "/.well-known/openid-configuration"),
    "GET /agents": Route(READERS, "/agents"),
    "GET /assets/*": Route(ANYONE, "/assets/style.css"),
    "GET /cache/*": Route(READERS, "/cache/demo/ccache/entry"),
    "GET /healthz": Route(ANYONE, "/healthz"),
    "GET /readyz": Route(ANYONE, "/readyz"),
    "GET /login": Route(READERS, "/login"),
    "GET /metrics": Route(READERS, "/metrics"),
    "GET /provenance/*": Route(ANYONE, "/provenance/demo/cosign.pub"),
    "GET /runs": Route(READERS, "/runs"),
    "GET /runs/*": Route(READERS, "/runs/1"),
    "GET /whl/*": Route(READERS, "/whl/private/"),
    # No token stands in for a webhook's signature.
    "POST /hooks/buildkite/*": Route(frozenset(), "/hooks/buildkite/demo"),
    "POST /hooks/forgejo/*": Route(frozenset(), "/hooks/forgejo/demo"),
    "POST /hooks/gitea/*": Route(frozenset(), "/hooks/gitea/demo"),
    "POST /hooks/github-app/*": Route(frozenset(), "/hooks/github-app/demo"),
    "POST /hooks/github/*": Route(frozenset(), "/hooks/github/demo"),
    "POST /hooks/gitlab/*": Route(frozenset(), "/hooks/gitlab/demo"),
    "POST /whl/*": Route(UPLOADERS, "/whl/uploads/"),
    "PROPFIND /cache/*": Route(READERS, "/cache/demo/sccache/"),
    # Only an attempt's own token writes.
    "PUT /cache/*": Route(frozenset(), "/cache/demo/ccache/entry"),
}
