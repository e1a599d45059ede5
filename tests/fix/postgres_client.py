"""A minimal PostgreSQL client without authentication, for test repositories that must not install packages."""

import socket
import struct
from urllib.parse import urlsplit


def query(url, sql):
    """Run `sql` and return the result rows, as lists of strings or None."""
    parsed_url = urlsplit(url)
    with socket.create_connection((parsed_url.hostname, parsed_url.port or 5432)) as connection:
        startup_message = f"user\0{parsed_url.username}\0database\0{parsed_url.path[1:]}\0\0".encode()
        connection.sendall(struct.pack("!ii", len(startup_message) + 8, 3 << 16) + startup_message)
        with connection.makefile("rb") as stream:
            _read_rows(stream)
            connection.sendall(b"Q" + struct.pack("!i", len(sql.encode()) + 5) + sql.encode() + b"\0")
            return _read_rows(stream)


def _read_rows(stream):
    rows = []
    while True:
        kind, size = struct.unpack("!ci", stream.read(5))
        body = stream.read(size - 4)
        if kind == b"E" or (kind == b"R" and body != bytes(4)):
            raise RuntimeError(body)
        if kind == b"Z":
            return rows
        if kind == b"D":
            rows.append(list(_parse_values(body[2:])))


def _parse_values(data):
    while data:
        [size] = struct.unpack("!i", data[:4])
        yield None if size < 0 else data[4 : 4 + size].decode()
        data = data[4 + max(size, 0) :]
