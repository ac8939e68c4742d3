"""The calls into macOS's libSystem. They return plain rows, and raise OSError. Runs in a child."""

import ctypes
import errno
import os
import struct
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache

from latmond.core.units import KIB
from latmond.sensors.apple.frameworks import Signatures, bind
from latmond.sensors.processes.programs import server_at

PATH_VARIABLE = "_LATMOND_LIBSYSTEM"
_PATH = "/usr/lib/libSystem.B.dylib"

_SIGNATURES: Signatures = {
    "sysctlbyname": (c_int, c_char_p, c_void_p, POINTER(c_size_t), c_void_p, c_size_t),
    "sysctl": (c_int, POINTER(c_int), c_uint32, c_void_p, POINTER(c_size_t), c_void_p, c_size_t),
    "notify_register_check": (c_uint32, c_char_p, POINTER(c_int)),
    "notify_get_state": (c_uint32, c_int, POINTER(c_uint64)),
    "notify_cancel": (c_uint32, c_int),
    "mach_host_self": (c_uint32,),
    "host_page_size": (c_int, c_uint32, POINTER(c_size_t)),
    "host_statistics64": (c_int, c_uint32, c_int, c_void_p, POINTER(c_uint32)),
    "mach_timebase_info": (c_int, c_void_p),
    "proc_listallpids": (c_int, c_void_p, c_int),
    "proc_pid_rusage": (c_int, c_int, c_int, c_void_p),
    "proc_pidpath": (c_int, c_int, c_void_p, c_uint32),
    "proc_name": (c_int, c_int, c_void_p, c_uint32),
}

_HOST_VM_INFO64, _VM_INFO_WORDS, _MIG_ARRAY_TOO_LARGE = 4, 38, -307
_VM_FIELDS = {
    "free": ("I", 0),
    "active": ("I", 4),
    "inactive": ("I", 8),
    "wired": ("I", 12),
    "pageins": ("Q", 32),
    "purgeable": ("I", 88),
    "speculative": ("I", 92),
    "decompressions": ("Q", 96),
    "swapins": ("Q", 112),
    "swapouts": ("Q", 120),
    "compressor": ("I", 128),
    "file_backed": ("I", 136),
}
_RUSAGE_FIELDS = {
    "user_ticks": 16,
    "system_ticks": 24,
    "resident": 64,
    "footprint": 72,
    "started": 80,
    "exited": 88,
}
_RUSAGE_FLAVORS = {6: _RUSAGE_FIELDS | {"neural": 368}, 4: _RUSAGE_FIELDS}
_CTL_KERN, _KERN_PROCARGS2 = 1, 49
_ARGUMENT_BYTES = 16 * KIB


def _failure(call: str) -> OSError:
    code = ctypes.get_errno()
    return OSError(code, os.strerror(code), call)


def _check(call: str, status: int) -> None:
    if status:
        raise OSError(f"{call} returned {status}")


def parse_arguments(data: bytes) -> list[bytes]:
    """KERN_PROCARGS2: a count, the program's path, padding, the arguments, and then the environment."""
    count = int.from_bytes(data[:4], "little", signed=True)
    words = data[4:].partition(b"\0")[2].lstrip(b"\0")[:_ARGUMENT_BYTES].split(b"\0")
    return words[:-1][: max(count, 0)]  # The last has no terminator, so it was cut.


class LibSystem:
    def __init__(self, path: str) -> None:
        self._library = bind(path, _SIGNATURES)
        self._host = self._library.mach_host_self()  # Once: each call takes a reference to the port.
        self._tokens: dict[str, c_int] = {}
        # Far more than any structure needs, since `proc_pid_rusage` is told no length.
        self._buffer = ctypes.create_string_buffer(4 * KIB)

    def _sysctl(self, name: str, *sizes: int) -> bytes:
        size = c_size_t(len(self._buffer))
        if self._library.sysctlbyname(name.encode(), self._buffer, byref(size), None, 0):
            raise _failure(name)
        if size.value not in sizes:
            raise OSError(f"{name} has an unknown size of {size.value} bytes")
        return self._buffer.raw[: size.value]

    def number(self, name: str) -> int:
        return int.from_bytes(self._sysctl(name, 4, 8), "little")

    def swap(self) -> dict[str, int]:
        total, _, used = struct.unpack_from("QQQ", self._sysctl("vm.swapusage", 32))
        return {"total": total, "used": used}

    def state(self, key: str) -> int:
        """A notification's state, which is 0 until something sets it."""
        if key not in self._tokens:
            token = c_int()
            _check("notify_register_check", self._library.notify_register_check(key.encode(), byref(token)))
            self._tokens[key] = token
        state = c_uint64()
        if status := self._library.notify_get_state(self._tokens[key], byref(state)):
            self._library.notify_cancel(self._tokens.pop(key))  # The next read registers afresh.
        _check("notify_get_state", status)
        return state.value

    def pages(self) -> dict[str, int]:
        """Counts of pages, and `page_bytes`."""
        words = c_uint32(_VM_INFO_WORDS)
        arguments = self._host, _HOST_VM_INFO64, self._buffer, byref(words)
        status = self._library.host_statistics64(*arguments)
        # macOS 27 can insist on its own, longer structure, and then says how long that is.
        if status == _MIG_ARRAY_TOO_LARGE and 4 * words.value <= len(self._buffer):
            status = self._library.host_statistics64(*arguments)
        _check("host_statistics64", status)
        if words.value < _VM_INFO_WORDS:
            raise OSError(f"host_statistics64 gave only {words.value} words")
        size = c_size_t()
        _check("host_page_size", self._library.host_page_size(self._host, byref(size)))
        row = {name: struct.unpack_from(kind, self._buffer, at)[0] for name, (kind, at) in _VM_FIELDS.items()}
        return row | {"page_bytes": size.value}

    def timebase(self) -> list[int]:
        """Nanoseconds for each tick, as a numerator and a denominator."""
        fraction = (c_uint32 * 2)()
        _check("mach_timebase_info", self._library.mach_timebase_info(fraction))
        return list(fraction)

    def pids(self) -> list[int]:
        room = 4096
        while True:
            pids = (c_int * room)()
            if (count := self._library.proc_listallpids(pids, ctypes.sizeof(pids))) <= 0:
                raise _failure("proc_listallpids")
            if count < room:
                return list(pids[:count])
            room *= 4

    def usage(self, pid: int) -> dict[str, int]:
        """Raises PermissionError for another user's process, and ProcessLookupError for none."""
        for flavor, fields in _RUSAGE_FLAVORS.items():
            if not self._library.proc_pid_rusage(pid, flavor, self._buffer):
                return {name: struct.unpack_from("Q", self._buffer, at)[0] for name, at in fields.items()}
            if ctypes.get_errno() != errno.EINVAL:
                break
        raise _failure("proc_pid_rusage")

    def name(self, pid: int) -> bytes:
        """Empty if there is none. A path gives it uncut and for any user, until the file is deleted."""
        for call in (self._library.proc_pidpath, self._library.proc_name):
            if call(pid, self._buffer, len(self._buffer)) > 0:
                return server_at(self._buffer.value) or self._buffer.value.rpartition(b"/")[2]
        return b""

    def arguments(self, pid: int) -> list[bytes]:
        # Given less room than the most there can be, the kernel may return the end: the environment.
        size = c_size_t(self.number("kern.argmax"))
        data = ctypes.create_string_buffer(size.value)
        if self._library.sysctl((c_int * 3)(_CTL_KERN, _KERN_PROCARGS2, pid), 3, data, byref(size), None, 0):
            raise _failure("kern.procargs2")
        return parse_arguments(ctypes.string_at(data, min(size.value, len(data))))


@cache
def libsystem() -> LibSystem:
    return LibSystem(os.environ.get(PATH_VARIABLE, _PATH))
