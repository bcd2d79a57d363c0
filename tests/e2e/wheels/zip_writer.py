"""Writes ZIP files field by field, so that any field can be made odd or wrong."""

import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

DEFERRED = 0xFFFFFFFF


@dataclass
class Entry:
    name: bytes
    data: bytes
    deflated: bool = True
    flags: int = 0x800
    # The sizes are in a ZIP64 extra field.
    zip64: bool = False
    # None: there is no data descriptor.
    descriptor_signature: bytes | None = None
    local_extra: bytes = b""
    central_extra: bytes = b""
    before: bytes = b""

    def packed(self) -> bytes:
        return zlib.compress(self.data, wbits=-15) if self.deflated else self.data


def extra_field(kind: int, data: bytes) -> bytes:
    return struct.pack("<HH", kind, len(data)) + data


def header(
    entry: Entry, crc: int, packed_size: int, size: int, extra: bytes
) -> tuple[bytes, bytes]:
    """The fields that the local and the central header share, and the extra fields."""
    if entry.zip64:
        extra = extra_field(1, struct.pack("<QQ", size, packed_size)) + extra
        packed_size = size = DEFERRED
    flags = entry.flags | (0 if entry.descriptor_signature is None else 8)
    kind = struct.pack("<HHHHH", 45, flags, 8 if entry.deflated else 0, 0, 0x21)
    return kind + struct.pack("<IIIHH", crc, packed_size, size, len(entry.name), len(extra)), extra


def write_zip(entries: Sequence[Entry], zip64: bool = False, comment: bytes = b"") -> bytes:
    body = directory = b""
    for entry in entries:
        body += entry.before
        packed = entry.packed()
        values = (zlib.crc32(entry.data), len(packed), len(entry.data))
        fields, extra = header(entry, *values, entry.central_extra)
        place = struct.pack("<HHHII", 0, 0, 0, 0o100644 << 16, len(body))
        directory += b"PK\1\2\x2d\3" + fields + place + entry.name + extra
        descriptor = b""
        if entry.descriptor_signature is not None:
            descriptor = entry.descriptor_signature
            descriptor += struct.pack("<IQQ" if entry.zip64 else "<III", *values)
            values = (0, 0, 0)
        fields, extra = header(entry, *values, entry.local_extra)
        body += b"PK\3\4" + fields + entry.name + extra + packed + descriptor
    span = (0, 0, len(entries), len(entries), len(directory), len(body))
    end = b""
    if zip64:
        end = b"PK\6\6" + struct.pack("<QHHIIQQQQ", 44, 45, 45, *span)
        end += b"PK\6\7" + struct.pack("<IQI", 0, len(body) + len(directory), 1)
    end += b"PK\5\6" + struct.pack("<HHHHIIH", *span, len(comment)) + comment
    return body + directory + end
