"""Wheels near the edge of what installers take, on either side of it.

Each case is a kind of change and a value for it. USUAL has what real tools write, ODD has the
edges that are known, and `random_case` looks for others.
"""

import base64
import hashlib
import random
import re
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zip_writer import Entry, extra_field, write_zip


@dataclass
class Draft:
    """In its texts, "NAME" stands for the project's name."""

    file_name: str = "NAME-1.0-py3-none-any.whl"
    info: str = "NAME-1.0.dist-info"
    metadata: str = "Metadata-Version: 2.1\nName: NAME\nVersion: 1.0\nProvides-Extra: all\n"
    wheel: str = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files: dict[str, str] = field(default_factory=lambda: {"NAME/__init__.py": "x = 1\n"})
    record_tail: str = ""
    zip_changes: list[str] = field(default_factory=list)
    # Each is a seed that picks a byte of the ZIP file's headers, and its new value.
    damage: list[str] = field(default_factory=list)

    def change(self, kind: str, value: str) -> None:
        if kind in ("Requires-Dist", "Requires-Python"):
            self.metadata += f"{kind}: {value}\n"
        elif kind == "marker":
            self.metadata += f"Requires-Dist: x; {value}\n"
        elif kind == "url":
            # No installer fetches a requirement of an extra that was not asked for.
            self.metadata += f'Requires-Dist: x @ {value} ; extra == "all"\n'
        elif kind == "replace":
            old, new = value.split("->")
            for name in ("file_name", "info", "metadata", "wheel"):
                setattr(self, name, getattr(self, name).replace(old, new))
        elif kind == "path":
            self.files[value] = "" if value.endswith("/") else "text"
        elif kind == "script":
            self.change("entry points", f"[console_scripts]\n{value}\n")
        elif kind == "entry points":
            self.files[f"{self.info}/entry_points.txt"] = value
        elif kind == "record":
            self.record_tail = value
        else:
            {"zip": self.zip_changes, "damage": self.damage}[kind].append(value)

    def write(self, folder: Path, project: str) -> Path:
        def encode(text: str) -> bytes:
            return text.replace("NAME", project).encode(errors="surrogateescape")

        texts = {f"{self.info}/METADATA": self.metadata, f"{self.info}/WHEEL": self.wheel}
        entries = [Entry(encode(path), encode(text)) for path, text in (self.files | texts).items()]
        record = b"".join(record_row(entry) for entry in entries if entry.name[-1:] != b"/")
        record += encode(f"{self.info}/RECORD,,\n{self.record_tail}")
        entries.append(Entry(encode(f"{self.info}/RECORD"), record))
        for change in self.zip_changes:
            for entry in entries:
                vars(entry).update((USUAL_STYLES | ODD_STYLES).get(change, lambda _: {})(entry))
        comment = b"".join(COMMENTS.get(change, b"") for change in self.zip_changes)
        data = bytearray(write_zip(entries, "zip64" in self.zip_changes, comment))
        for seed in self.damage:
            chance = random.Random(seed)
            start = chance.choice([found.start() for found in re.finditer(b"PK[\1-\7]", data)])
            at = min(start + chance.randrange(4, 56), len(data) - 1)
            data[at] = chance.choice([0, 0xFF, data[at] ^ 1 << chance.randrange(8)])
        file = folder / self.file_name.replace("NAME", project)
        file.write_bytes(data)
        return file


def record_row(entry: Entry) -> bytes:
    digest = base64.urlsafe_b64encode(hashlib.sha256(entry.data).digest()).rstrip(b"=")
    name = (
        b'"%b"' % entry.name.replace(b'"', b'""') if re.search(b'[",]', entry.name) else entry.name
    )
    return b"%b,sha256=%b,%d\n" % (name, digest, len(entry.data))


def sizes_field(entry: Entry) -> bytes:
    return extra_field(1, struct.pack("<QQ", len(entry.data), len(entry.packed())))


def unicode_path(entry: Entry, name: bytes) -> bytes:
    return extra_field(0x7075, struct.pack("<BI", 1, zlib.crc32(entry.name)) + name)


TIMES = extra_field(0x5455, b"\1\0\0\0\0")
COMMENTS = {"comment": b"built here", "binary comment": b"\3"}
# Each gives new values for fields of every entry.
Styles = dict[str, Callable[[Entry], Mapping[str, object]]]
USUAL_STYLES: Styles = {
    "stored": lambda _: {"deflated": False},
    "zip64": lambda _: {"zip64": True},
    "descriptors": lambda _: {"descriptor_signature": b"PK\7\10"},
    "bare descriptors": lambda _: {"descriptor_signature": b""},
    "times": lambda _: {"local_extra": TIMES, "central_extra": TIMES},
    "unmarked names": lambda _: {"flags": 0},
    "local sizes repeated": lambda entry: {"local_extra": sizes_field(entry)},
    "same unicode path": lambda entry: {"central_extra": unicode_path(entry, entry.name)},
}
ODD_STYLES: Styles = {
    "central sizes repeated": lambda entry: {"central_extra": sizes_field(entry)},
    "unasked local zip64": lambda _: {"local_extra": extra_field(1, bytes(8))},
    "unasked central zip64": lambda _: {"central_extra": extra_field(1, bytes(8))},
    "empty zip64": lambda _: {"central_extra": extra_field(1, b"")},
    "local times twice": lambda _: {"local_extra": TIMES * 2},
    "central times twice": lambda _: {"central_extra": TIMES * 2},
    "cut local extra": lambda _: {"local_extra": TIMES[:-1]},
    "cut central extra": lambda _: {"central_extra": TIMES[:-1]},
    "padding": lambda _: {"local_extra": bytes(3)},
    "other unicode path": lambda entry: {"central_extra": unicode_path(entry, b"other")},
    "cut unicode comment": lambda _: {"central_extra": extra_field(0x6375, b"\1")},
    "gaps": lambda _: {"before": b"gap"},
    "patched": lambda _: {"flags": 0x20},
    "strongly encrypted": lambda _: {"flags": 0x40},
}

USUAL: Mapping[str, Sequence[str]] = {
    "Requires-Dist": [
        *("x", "X.y_z-1", "x>=1.0,<2", "x (>=1.0, !=1.5.*)", "x ~= 2.1.0rc1", "x[a,b-c] >=1,"),
        *("x==2.1.0+cu128", "x===1.0", "x>=1!2.post1.dev3", "x[]", "\n x>=1"),
    ],
    "marker": [
        'python_version < "3.11"',
        "(sys_platform=='linux' and platform_machine != 'arm64') or extra == 'all'",
        '"linux" in sys_platform and "arm" not in platform_machine',
        'python_full_version ~= "3.11.0" or platform_release >= "5"',
        'os.name == "posix"and (extra == "all")',
    ],
    "url": [
        "git+https://127.0.0.1/x/y.git@v1#subdirectory=z",
        "git+ssh://git@127.0.0.1/y",
        "https://127.0.0.1:8/x-1.0%2Bcu128-py3-none-any.whl#sha256=00",
        "https://127.0.0.1/main.tar.gz",
        "file:///opt/x",
    ],
    "Requires-Python": ["", ">=3.8", ">=3.8, <4,", "!=3.0.*,>=2.7", "~=3.8"],
    "replace": [
        "\n->\r\n",
        "all\n->all\nLicense: é\n  b\n\nText\rhere",
        "Version: 1.0->Version: 1.0 ",
    ],
    "path": [
        *("NAME/", "NAME/é, 模.py", 'NAME/"a".py', "NAME/x.data/y", "NAME-1.0.data/scripts/"),
        *(f"NAME-1.0.data/{to}/NAME.txt" for to in ("scripts", "purelib", "headers", "data/share")),
    ],
    "script": ["NAME = a.b:c", "NAME-x.y=a:b.c [all, b]", "# nothing"],
    "entry points": ["", "[a.b]\r\nc d = e.f\r\n\r\n[gui_scripts]\r\nNAME = a:b\r\n"],
    "zip": [*USUAL_STYLES, "comment"],
}

ODD: Mapping[str, Sequence[str]] = {
    "Requires-Dist": [
        *("", "x (>=1.*)", "x>=1+cpu", "x~=1", "x=1", "x 1.0", "x>=1 <2", "x===any", "x()", "x_"),
        *("x==1.0a1.*", "x>=1,,<2", "x,", "x[a b]", "x[a,]", "x[a", "x.whl", "./x", "x;", "é"),
        *("x>=1 # why", "x\n >=1", "x>=1.0a.", "x==2004d", f"x>={10**20}", "x>='1'", "x>=1)"),
    ],
    "marker": [
        *("python_version", 'python < "3"', "python_version < 3.9", '"a" == "a"', '"a" in extras'),
        *('os_name ~= "posix"', 'python_version ~= "3"', 'python_version === "3.9"'),
        *('os_name == "\\x"', 'os_name == "a', '(os_name == "a"', "os_name == sys_platform"),
        *('os_name == "a" && os_name == "b"', 'os_name not "a"', 'python_version >= "three"'),
        *('"3.9" ~= python_version', '"a"in os_name', 'os_name in"a"', 'extra == "a b"'),
        *('os_name == "a" or"b" == os_name', 'platform_release ~= "5.1"', '"a" not in"b"'),
    ],
    "url": [
        *(
            "x.whl",
            "/opt/x",
            "https://127.0.0.1/x",
            "hg+https://127.0.0.1/x",
            "git+x://127.0.0.1/x",
        ),
        *(
            "https://127.0.0.1:port/x.zip",
            "https://127.0.0.1:99999/x.zip",
            "https://127.0.0.1/x.whl",
        ),
        *("file:///opt/x.txt", "file:///opt/x.whl", "git+https://127.0.0.1/x@"),
    ],
    "Requires-Python": ["3.10+", "3.10", ">=3.6.*", ">=3.8 <4", "^3.9", ",", "(>=3.8)", "UNKNOWN"],
    "replace": [
        *(
            "NAME->NAME__x",
            "NAME->UNKNOWN",
            "Name: NAME->Name: NAME ",
            "Name->name",
            "any.->any-gpu.",
        ),
        *("Metadata-->\ufeffMetadata-", "all\n->all\n\udcff", "true->\udcff", "\n->\r"),
        *("all\n->all\nstray\nRequires-Dist: x y\n", "all\n->all\rRequires-Dist: x y\n"),
        *(f"Wheel-Version: 1.0->Wheel-Version: {to}" for to in ("1", "1.", "1.x", "1.9", "2.0")),
        *(
            "Wheel-Version->wheel-version",
            "NAME-1.0.dist-info->NAME-1.dist-info",
            "Extra: all->Extra: _",
        ),
    ],
    "path": [
        *(
            "NAME",
            "NAME/__init__.py/x",
            "NAME/a\x7f",
            "NAME/a\u200b",
            "NAME/a\u2028",
            "NAME/\udcff",
        ),
        *(
            "NAME/a\tb",
            "NAME/" + "a" * 256,
            "x.dist-info",
            "x.data",
            "x.data/y",
            "x.data/purelib/y",
        ),
        *(
            f"NAME-1.0.data/{to}"
            for to in ("x", "x/y", "x/", "scripts", "scripts/a/b", "scripts/a/")
        ),
        *(f"NAME-1.0.data/{to}" for to in ("purelib/NAME", "scripts/Python3", "data/bin/python")),
        *(
            f"NAME-1.0.dist-info/{to}"
            for to in ("INSTALLER/x", "entry_points.txt/", "direct_url.json")
        ),
    ],
    "script": [
        *("NAME", "NAME =", "NAME = a", "NAME = a:", "NAME = a : b", "NAME = a:b:c"),
        *("NAME = a-b:c", "NAME = a..b:c", "; x"),
        *("NAME = a:b()", "NAME = a:b []", "NAME = a:b [c-d, e-f]", "NAME = a:b # c", "NAME: a:b"),
        *("= a:b", "../NAME = a:b", ". = a:b", "python = a:b", "NAME#x = a:b"),
    ],
    "entry points": [
        "[a",
        "a = b",
        "[a]\nb",
        "[a]\nb = c-d",
        "[a]\n\udcff = b",
        "[[console_scripts]]\na = b",
    ],
    "record": ["\n", "a\n", "a,,\n", "NAME/__init__.py,,x\n", "NAME-1.0.dist-info/RECORD,, 1\n"],
    "zip": [*ODD_STYLES, "binary comment"],
}

Case = Sequence[tuple[str, str]]
PIECES = [*" \t,;()[]<>=!~*.+-_'\"#:/019ax", "==", ".*", " and ", " in ", "rc", ".dev"]


def cases_of(table: Mapping[str, Sequence[str]]) -> list[Case]:
    return [[(kind, value)] for kind, values in table.items() for value in values]


def random_case(chance: random.Random) -> Case:
    """A usual value with a piece added or removed, or mixed ZIP styles with a byte changed."""
    kind = chance.choice(["Requires-Dist", "marker", "script", "zip", "zip"])
    if kind == "zip":
        case = [(kind, style) for style in chance.sample(USUAL[kind], chance.randrange(4))]
        case += [("path", path) for path in ("NAME/", "NAME/é") if chance.random() < 0.2]
        return case + [("damage", str(chance.random()))] * (chance.random() < 0.8)
    text = chance.choice(USUAL[kind])
    at = chance.randrange(len(text) + 1)
    return [(kind, text[:at] + chance.choice(["", *PIECES]) + text[at + chance.randrange(2) :])]


def write_case(case: Case, folder: Path, project: str) -> Path:
    draft = Draft()
    for kind, value in case:
        draft.change(kind, value)
    return draft.write(folder, project)
