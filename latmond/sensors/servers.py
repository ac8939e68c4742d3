"""The LLM servers among this machine's processes."""

import os
import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from latmond.core.workloads import LLM_SERVERS, matches
from latmond.sensors.naming import process_name

_USUAL_PORTS = {
    "ollama*": (11434,),
    "llama-*": (8080, 9931),
    "mlx_*": (8080,),
    "[Ll][Mm][ -][Ss]tudio*": (1234,),
    "llmster": (1234,),
    "lemon*": (13305,),
    "flm": (52625,),
    "vllm*": (8000,),
}


class Server(NamedTuple):
    name: str
    uid: int
    pid: int
    arguments: tuple[str, ...]
    parent: int | None = None


def local_servers() -> list[Server]:
    found = []
    for process in psutil.process_iter(["name", "cmdline", "uids", "ppid"]):
        name, arguments, uids = process.info["name"], process.info["cmdline"] or [], process.info["uids"]
        name = process_name(os.fsencode(name or ""), [os.fsencode(each) for each in arguments])
        if uids and matches(name, LLM_SERVERS):
            found.append(Server(name, uids.real, process.pid, tuple(arguments), process.info["ppid"]))
    return found


def is_running(pid: int) -> bool:
    with suppress(psutil.Error):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def ports_of(server: Server) -> list[int]:
    """Those that it listens on. Another user's are hidden, so then what its command line says."""
    with suppress(psutil.Error):
        sockets = psutil.Process(server.pid).net_connections("tcp")
        return sorted({each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN})
    for value in re.findall(r"--(?:port|listen)[ =](\S+)", " ".join(server.arguments)):
        if re.fullmatch(r"[0-9]{1,5}", port := value.rpartition(":")[2]) and 0 < int(port) < 2**16:
            return [int(port)]
    return next((list(ports) for name, ports in _USUAL_PORTS.items() if matches(server.name, [name])), [])


def servers_at(url: str) -> list[Server]:
    """If none has that port, as behind a proxy or in a container, it could be any."""
    servers = local_servers()
    return [server for server in servers if urlsplit(url).port in ports_of(server)] or servers
