"""What a process is called in labels and verdicts, and which names get series."""

import heapq
import re
from collections.abc import Container, Hashable, Mapping, Sequence

from latmond.core.text import clean
from latmond.core.workloads import matches
from latmond.sensors.options import SensorOptions
from latmond.sensors.processes.interpreters import base_name, is_interpreter, parse_script
from latmond.sensors.processes.programs import server_at, server_title
from latmond.sensors.processes.table import Process, ProcessTable

MATCH_LIMIT = 50
"""The most names that the user's patterns can add, all together."""
_COMM_BYTES = 15
_TITLE_READS = 12
"""How often a Python with no script is named again, since a server writes its title after its imports."""
# Node and PyTorch name their main thread, and that renames the process.
_THREAD_NAMES = (b"MainThread", b"node-MainThread", b"pt_main_thread")
_RESERVED_SUBJECT = re.compile(r"(host|cpu|soc|[gn]pu\d+|.* \((gpu|npu|unowned)\))( \(process\))*")


def process_name(comm: bytes, arguments: Sequence[bytes], executable: bytes = b"") -> str:
    """A clean name that is never empty, and holds no argument but a script or a module."""
    name = comm
    if server := server_at(executable) or (arguments and server_at(arguments[0])):
        name = server
    elif arguments:
        if comm in _THREAD_NAMES and is_interpreter(program := base_name(arguments[0])):
            name = program
        elif (comm in _THREAD_NAMES or is_interpreter(comm)) and (title := server_title(arguments[0])):
            name = title
        elif len(comm) >= _COMM_BYTES:
            name = _uncut(comm, arguments)
        if is_interpreter(name):
            name = parse_script(arguments) or name
    return clean(name) or "(unnamed)"


def _uncut(comm: bytes, arguments: Sequence[bytes]) -> bytes:
    # A script run through its #! line gives the process its name, but is not the first argument.
    for name in (base_name(arguments[0]), parse_script(arguments)):
        if len(arguments) > 1 and name and name.startswith(comm):
            return name
    # A lone argument may be a title that the process wrote, with its real arguments after a space.
    found = re.search(rb"(?:^|/)(%b[^\s/]*)(?:\s|$)" % re.escape(comm), arguments[0])
    return found[1] if found else comm


def memory_subject(name: str) -> str:
    """The subject of a process's memory, which must not be taken for the host's or a device's."""
    return f"{name} (process)" if _RESERVED_SUBJECT.fullmatch(name) else name


class Namer:
    """Names processes, and reads a command line or a path only once where the name cannot change."""

    def __init__(self, table: ProcessTable) -> None:
        self._table = table
        self._names: dict[int, tuple[Hashable, str, int]] = {}

    def name(self, process: Process) -> str:
        comm = process.comm
        identity = (process.started, comm, process.image)
        cached = self._names.get(process.pid)
        reads = _TITLE_READS
        if cached and cached[0] == identity:
            _, name, reads = cached
            if not reads:
                return name
        wanted = len(comm) >= _COMM_BYTES or comm in _THREAD_NAMES or is_interpreter(comm)
        arguments = self._table.arguments(process.pid) if wanted else []
        name = process_name(comm, arguments, b"" if process.kernel else self._table.executable(process.pid))
        # The command line is empty for a moment during exec. Only a kernel thread's stays so.
        if arguments or not wanted or process.memory_bytes is None:
            untitled = arguments and name.lower().startswith("python")
            self._names[process.pid] = (identity, name, reads - 1 if untitled else 0)
        return name

    def keep(self, pids: Container[int]) -> None:
        """Forget every other process."""
        self._names = {pid: entry for pid, entry in self._names.items() if pid in pids}


def _largest(count: int, scores: Mapping[str, float]) -> list[str]:
    # Ties go by name, so that the choice is the same from scan to scan.
    return heapq.nsmallest(count, scores, key=lambda name: (-scores[name], name))


def choose_names(
    options: SensorOptions, memory: Mapping[str, float], *others: Mapping[str, float]
) -> set[str]:
    """The top names by each score, and the user's. `memory` has every name."""
    names = {clean(name) for name in options.names} & memory.keys()
    for scores in (memory, *others):
        names.update(name for name in _largest(options.top, scores) if scores[name])
    named = {name: size for name, size in memory.items() if matches(name, options.names)}
    return names.union(_largest(MATCH_LIMIT, named))
