"""The two kinds of receiver of notifications, each as its specification describes it."""

import base64
import hmac
import json
import time

from code_host import Answer, Call, StandIn

from harness.ctl import Json
from harness.waiting import PATIENCE_SECONDS

SIGNING_KEY = b"a key of more than sixteen bytes"
SLACK_PATH = "/services/T0000/B0000/the-secret-part"


class WebhookReceiver(StandIn):
    """Follows Standard Webhooks: checks the signature and its age, and drops a repeated id."""

    def __init__(self) -> None:
        self.taken: dict[str, Json] = {}
        super().__init__()

    def settings(self, name: str) -> Json:
        secret = "whsec_" + base64.b64encode(SIGNING_KEY).decode()
        return {"name": name, "url": self.url, "secret": secret}

    def answer(self, method: str, call: Call) -> Answer:
        message, sent = call.headers["webhook-id"], call.headers["webhook-timestamp"]
        mac = hmac.digest(SIGNING_KEY, f"{message}.{sent}.".encode() + call.body, "sha256")
        signatures = call.headers["webhook-signature"].split()
        is_fresh = abs(time.time() - int(sent)) < 300
        if not is_fresh or f"v1,{base64.b64encode(mac).decode()}" not in signatures:
            return 401, {}, b""
        self.open.wait(PATIENCE_SECONDS)
        self.taken.setdefault(message, json.loads(call.body))
        return 204, {}, b""


class SlackReceiver(StandIn):
    """An incoming webhook at SLACK_PATH. It gives the answers in `script` first."""

    def __init__(self) -> None:
        self.script: list[Answer] = []
        self.texts: list[str] = []
        super().__init__()

    def settings(self, name: str, path: str = SLACK_PATH) -> Json:
        return {"name": name, "format": "slack", "url": self.url + path}

    def answer(self, method: str, call: Call) -> Answer:
        if self.script:
            return self.script.pop(0)
        if call.path != SLACK_PATH:
            return 404, {}, b"no_service"
        if method != "POST" or call.headers["content-type"] != "application/json":
            return 400, {}, b"invalid_payload"
        if not (text := json.loads(call.body).get("text")):
            return 400, {}, b"no_text"
        self.texts.append(text)
        return 200, {}, b"ok"
