"""Secrets, as real shells and languages print them."""

import json
import re

from harness.tools import tool

# Each has the words below, and what some program escapes.
WORDS = ["Alpha", "Bravo", "Cobra"]
SECRETS = [
    "Alpha'Bravo''Cobra",
    "'Alpha\"Bravo\\Cobra\\",
    "$Alpha `Bravo`  !#{Cobra}*",
    "<Alpha&Bravo/+=%?~Cobra>",
    "Alpha\tBravo\x1b\x01\x7fCobra",
    "éAlpha€Bravo😀\u2028Cobra",
    'Alpha\'s\nBravo "b"\r\nCobra\n',
]
NOT_UTF8 = b"Alpha\xffBravo\xc3'Cobra"

SHELL = """
    (set -x; : "$S"; : $S; : "--key=$S"; copy=$S)
    export -p
    set
    """
BASH = """
    printf '%q\\n' "$S"
    echo "${S@Q}" "${S@A}"
    list=("$S"); declare -p S list
    (set -x; [[ $S == x ]] || : "$(printf %q "$S")")
    """
PYTHON = """
import base64, html, json, os, pprint, shlex, subprocess, sys, urllib.parse, xml.sax.saxutils, yaml
sys.stdout.reconfigure(errors="surrogateescape")
text, data = os.environ["S"], os.environb[b"S"]
print(repr(text), ascii(text), data, [repr(text)])
print(shlex.quote(text), shlex.quote(shlex.quote(text)))
print(json.dumps(text), json.dumps(text, ensure_ascii=False), json.dumps(json.dumps(text)))
print(subprocess.CalledProcessError(1, ["sh", "-c", shlex.quote(text)]))
print(urllib.parse.quote(data), urllib.parse.urlencode({"key": data}))
print(html.escape(text), xml.sax.saxutils.quoteattr(text))
print(pprint.pformat(text, width=10), yaml.dump({"key": text}, width=10))
print("digits", data.hex(), data.hex().upper(), base64.urlsafe_b64encode(data).decode())
"""
PERL = """
use Data::Dumper; use JSON::PP;
print Dumper($ENV{S}), quotemeta($ENV{S}), "\\n";
$Data::Dumper::Useqq = 1;
print Dumper($ENV{S});
utf8::decode(my $text = $ENV{S});
print Dumper($text), JSON::PP->new->ascii->escape_slash->encode([$text]), "\\n";
"""


def set_secrets(ctl):
    values = [secret.encode() for secret in SECRETS] + [NOT_UTF8]
    for number, value in enumerate(values):
        ctl("secret", "set", f"S{number}", stdin=value)
    return [f"S{number}" for number in range(len(values))]


def test_no_program_prints_a_secret_in_clear(agent, ctl, project):
    for name, text in {"sh": SHELL, "bash": BASH, "py": PYTHON, "pl": PERL}.items():
        project.write(f"print.{name}", text)
    commands = [
        *(f"{tool('bash')} print.{kind}" for kind in ("sh", "bash")),
        *(f"LC_ALL=C {tool('bash')} print.{kind}" for kind in ("sh", "bash")),
        f"{tool('dash')} print.sh",
        f"{tool('busybox')} sh print.sh",
        "/usr/bin/python3 print.py",
        f"{tool('perl')} print.pl",
        # It replaces bytes that are not UTF-8, and so prints another value.
        f"[ $NAME = S{len(SECRETS)} ] || {tool('jq')} -nr 'env.S | @json, @sh, @uri, @html'",
        'ls -- "$S" || :',
    ]
    names = set_secrets(ctl)
    # One secret to a job, since they have words in common.
    job = {
        "matrix": {"name": names},
        "secrets": ["${{ matrix.name }}"],
        "env": {"NAME": "${{ matrix.name }}"},
        "run": "export S=${!NAME}\n" + "".join(f"echo next:; {line}\n" for line in commands),
    }
    run = ctl.run(project.pipeline("jobs: " + json.dumps({"print": job})))
    for name in run.states:
        log = ctl.log(run.id, name)
        assert [line for line in log.splitlines() if re.search("|".join(WORDS), line)] == []
        assert sum("***" in part for part in log.split("next:\n")) >= len(commands) - 1
        assert "digits *** *** ***\n" in log


def test_an_escaped_secret_is_in_no_value_and_no_message(agent, ctl, project):
    ctl("secret", "set", "S", stdin=SECRETS[0].encode())
    file = project.pipeline("""
        jobs:
          value:
            secrets: [S]
            run: printf 'key=%q\\n' "$S" >>"$BUILDML_OUTPUT"
          message:
            secrets: [S]
            run: mkdir out; mkfifo "out/${S@Q}"
            outputs: [out/*]
        """)
    run = ctl.run(file, status=1)
    assert "$BUILDML_OUTPUT holds the secret S" in run.job("value")["reason"]
    assert "***" in run.job("message")["reason"]
    assert not re.search("|".join(WORDS), json.dumps(run))
