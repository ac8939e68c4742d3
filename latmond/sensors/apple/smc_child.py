"""The child that reads keys of the System Management Controller, and answers with their bytes.

A request has `pattern`, for whole key names, and `listing_seconds`, the time that one request may spend on
finding them. `libraries` may replace paths. The first request settles all three.
"""

import ctypes
import re
import struct
import time
from collections.abc import Mapping
from ctypes import POINTER, byref, c_char_p, c_int32, c_size_t, c_uint32
from typing import Any, NamedTuple

from latmond.children.child import answering
from latmond.model.readings import UnavailableError
from latmond.sensors.apple.frameworks import LIBRARIES, Registry, Signatures, bind

_IOKIT: Signatures = {
    "IOServiceOpen": (c_int32, c_uint32, c_uint32, c_uint32, POINTER(c_uint32)),
    "IOServiceClose": (c_int32, c_uint32),
    "IOConnectCallStructMethod": (
        c_int32,
        c_uint32,
        c_uint32,
        c_char_p,
        c_size_t,
        c_char_p,
        POINTER(c_size_t),
    ),
}
_SELECTOR = 2
_READ, _KEY_AT, _KEY_INFO = 5, 8, 9
_MAX_KEYS = 65536
_LAYOUT = struct.Struct("<I24xII4xBxBxI32s")


class _Message(NamedTuple):
    """The fields of the 80 bytes that go each way."""

    key: int = 0
    size: int = 0
    type: int = 0
    result: int = 0
    command: int = 0
    position: int = 0
    data: bytes = b""


def _letters(code: int) -> str:
    return code.to_bytes(4, "big").decode("latin-1")


class Controller:
    def __init__(self, request: Mapping[str, Any]) -> None:
        libraries = LIBRARIES | request.get("libraries", {})
        self._c = bind(libraries["IOKit"], _IOKIT)
        self._task = bind(libraries["System"], {"mach_task_self": (c_uint32,)}).mach_task_self()
        self._registry = Registry(libraries)
        self._pattern = re.compile(request["pattern"])
        self._listing_seconds = request["listing_seconds"]
        self._connection = 0
        self._unlisted: list[int] = []
        self._keys: list[_Message] = []

    def sample(self) -> dict[str, Any]:
        """`keys` is null until all have been listed, and a key's `data` is null if it was refused."""
        if not self._connection:
            self._open()
        self._list_more()
        if self._unlisted:
            return {"keys": None}
        values = [self._read(key) for key in self._keys]
        if not any(values):
            self._count()  # Tells a lost connection from a chip without such keys.
        return {
            "keys": [
                {"name": _letters(key.key), "type": _letters(key.type), "data": value and value.hex()}
                for key, value in zip(self._keys, values, strict=True)
            ]
        }

    def close(self) -> None:
        if self._connection:
            self._c.IOServiceClose(self._connection)
        self._connection = 0

    def _open(self) -> None:
        connection = c_uint32()
        with self._registry.service("AppleSMC", "AppleSMCKeysEndpoint") as service:
            if not service:
                raise UnavailableError("no AppleSMCKeysEndpoint, as in a virtual machine or before macOS 14")
            if status := self._c.IOServiceOpen(service, self._task, 0, byref(connection)):
                raise OSError(f"cannot open the SMC: error {status & 0xFFFFFFFF:#x}")
        self._connection = connection.value
        self._keys, self._unlisted = [], list(reversed(range(self._count())))

    def _count(self) -> int:
        key = self._describe(int.from_bytes(b"#KEY", "big"))
        if key and (data := self._read(key)) and (count := int.from_bytes(data, "big")) <= _MAX_KEYS:
            return count
        self.close()
        raise OSError("the SMC does not say how many keys it has")

    def _list_more(self) -> None:
        """There are thousands of keys and each takes a call, which together could pass for a hang."""
        deadline = time.monotonic() + self._listing_seconds
        while self._unlisted:
            found = self._call(_Message(command=_KEY_AT, position=self._unlisted.pop()))
            if found and self._pattern.fullmatch(_letters(found.key)) and (key := self._describe(found.key)):
                self._keys.append(key)
            if time.monotonic() >= deadline:
                return

    def _describe(self, key: int) -> _Message | None:
        info = self._call(_Message(key, command=_KEY_INFO))
        return _Message(key, info.size, info.type) if info else None

    def _read(self, key: _Message) -> bytes | None:
        reply = self._call(key._replace(command=_READ))
        return (reply.data[: key.size] or None) if reply else None

    def _call(self, message: _Message) -> _Message | None:
        output, size = ctypes.create_string_buffer(_LAYOUT.size), c_size_t(_LAYOUT.size)
        status = self._c.IOConnectCallStructMethod(
            self._connection, _SELECTOR, _LAYOUT.pack(*message), _LAYOUT.size, output, byref(size)
        )
        reply = _Message(*_LAYOUT.unpack(output.raw))
        return None if status or reply.result else reply


_controller: Controller | None = None


@answering
def handle(request: dict[str, Any]) -> dict[str, Any]:
    global _controller
    _controller = _controller or Controller(request)
    return _controller.sample()
