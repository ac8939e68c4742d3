"""The addresses at which a process can be shown to listen."""

import ipaddress
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from latmond.core.units import MIB
from latmond.llm.discovery import Server, claimed_ports
from latmond.sensors.files import read_head

_LISTEN = b"0A"
_TABLE_BYTES = MIB
"""The kernel lists the listening sockets first."""


class Listener(NamedTuple):
    host: str
    port: int


def _table(folder: Path) -> dict[int, tuple[Listener, int]]:
    """Each listening socket of a network namespace, with its user, by inode."""
    found = {}
    for name in ("tcp", "tcp6"):
        with suppress(OSError):
            for line in read_head(folder / "net" / name, _TABLE_BYTES).splitlines():
                if len(fields := line.split()) > 9 and fields[3] == _LISTEN:
                    with suppress(ValueError, struct.error):
                        host, port = fields[1].split(b":")
                        words = (
                            struct.pack("=I", int(host[at : at + 8], 16)) for at in range(0, len(host), 8)
                        )
                        address = ipaddress.ip_address(b"".join(words))
                        found[int(fields[9])] = Listener(str(address), int(port, 16)), int(fields[7])
    return found


def _open_files(folder: Path) -> set[str]:
    links = set()
    for name in os.listdir(folder / "fd"):
        with suppress(FileNotFoundError):
            links.add(os.readlink(folder / "fd" / name))
    return links


def _on_linux(server: Server, procfs: Path) -> list[Listener]:
    folder, reachable = procfs / str(server.pid), _table(procfs)
    try:
        held = _open_files(folder)
    except PermissionError:
        # Another user's sockets are hidden. Its own table shows that it is not in a container's network.
        shared, ports = _table(folder), claimed_ports(server)
        return [
            each
            for inode, (each, uid) in reachable.items()
            if inode in shared and uid == server.uid and each.port in ports
        ]
    return [each for inode, (each, _) in reachable.items() if f"socket:[{inode}]" in held]


def listeners(server: Server, procfs: Path | None) -> list[Listener]:
    with suppress(psutil.Error, OSError, SystemError):
        if procfs:
            return _on_linux(server, procfs)
        sockets = psutil.Process(server.pid).net_connections("tcp")
        return [Listener(*each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN]
    return []
