"""CoreFoundation and the I/O Registry through ctypes. For children only: a wrong call ends the process."""

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from ctypes import POINTER, byref, c_bool, c_char_p, c_int32, c_long, c_uint32, c_ulong, c_void_p
from types import SimpleNamespace
from typing import Any

from latmond.model.readings import UnavailableError

LIBRARIES = {
    "CoreFoundation": "/System/Library/Frameworks/CoreFoundation.framework/CoreFoundation",
    "IOKit": "/System/Library/Frameworks/IOKit.framework/IOKit",
    "IOReport": "/usr/lib/libIOReport.dylib",
    "System": "/usr/lib/libSystem.B.dylib",
}

Signatures = Mapping[str, Sequence[Any]]
"""For each function, the type of its result and then those of its arguments."""

_UTF8 = 0x08000100
_NAME_BYTES = 128  # io_name_t

_CORE_FOUNDATION: Signatures = {
    "CFRelease": (None, c_void_p),
    "CFGetTypeID": (c_ulong, c_void_p),
    "CFArrayGetTypeID": (c_ulong,),
    "CFArrayGetCount": (c_long, c_void_p),
    "CFArrayGetValueAtIndex": (c_void_p, c_void_p, c_long),
    "CFDataGetTypeID": (c_ulong,),
    "CFDataGetLength": (c_long, c_void_p),
    "CFDataGetBytePtr": (c_void_p, c_void_p),
    "CFDictionaryGetValue": (c_void_p, c_void_p, c_void_p),
    "CFDictionaryCreateMutableCopy": (c_void_p, c_void_p, c_long, c_void_p),
    "CFStringCreateWithCString": (c_void_p, c_void_p, c_char_p, c_uint32),
    "CFStringGetCString": (c_bool, c_void_p, c_char_p, c_long, c_uint32),
}
_REGISTRY: Signatures = {
    "IOServiceMatching": (c_void_p, c_char_p),
    "IOServiceGetMatchingServices": (c_int32, c_uint32, c_void_p, POINTER(c_uint32)),
    "IOIteratorNext": (c_uint32, c_uint32),
    "IOObjectRelease": (c_int32, c_uint32),
    "IORegistryEntryGetName": (c_int32, c_uint32, c_char_p),
    "IORegistryEntryCreateCFProperty": (c_void_p, c_uint32, c_void_p, c_void_p, c_uint32),
}


def bind(path: str, signatures: Signatures) -> SimpleNamespace:
    """Only the declared functions, since an undeclared one would cut pointers to 32 bits."""
    try:
        library = ctypes.CDLL(path, use_errno=True)
        functions = {name: library[name] for name in signatures}
    except (OSError, AttributeError) as error:
        raise UnavailableError(f"cannot use {path}: {error}") from error
    for name, (result, *arguments) in signatures.items():
        functions[name].restype, functions[name].argtypes = result, arguments
    return SimpleNamespace(**functions)


class CoreFoundation:
    """References are addresses, and None for NULL. What is created belongs to the `owner` given."""

    def __init__(self, libraries: Mapping[str, str]) -> None:
        self._c = bind(libraries["CoreFoundation"], _CORE_FOUNDATION)
        self._text = ctypes.create_string_buffer(512)

    def own(self, owner: ExitStack, reference: int | None) -> int | None:
        if reference:  # Releasing NULL is a crash.
            owner.callback(self._c.CFRelease, reference)
        return reference

    def string(self, owner: ExitStack, text: str) -> int | None:
        return self.own(owner, self._c.CFStringCreateWithCString(None, text.encode(), _UTF8))

    def mutable_copy(self, owner: ExitStack, dictionary: int) -> int | None:
        return self.own(owner, self._c.CFDictionaryCreateMutableCopy(None, 0, dictionary))

    def get(self, dictionary: int, key: str) -> int | None:
        with ExitStack() as owner:
            value: int | None = self._c.CFDictionaryGetValue(dictionary, self.string(owner, key))
        return value

    def text(self, string: int | None) -> str:
        if string and self._c.CFStringGetCString(string, self._text, len(self._text), _UTF8):
            return self._text.value.decode(errors="replace")
        return ""

    def items(self, array: int | None) -> list[int]:
        if not array or self._c.CFGetTypeID(array) != self._c.CFArrayGetTypeID():
            return []
        return [self._c.CFArrayGetValueAtIndex(array, i) for i in range(self._c.CFArrayGetCount(array))]

    def data(self, data: int | None) -> bytes:
        if not data or self._c.CFGetTypeID(data) != self._c.CFDataGetTypeID():
            return b""
        size = self._c.CFDataGetLength(data)
        return ctypes.string_at(self._c.CFDataGetBytePtr(data), size) if size else b""


class Registry:
    def __init__(self, libraries: Mapping[str, str]) -> None:
        self._c = bind(libraries["IOKit"], _REGISTRY)
        self._cf = CoreFoundation(libraries)

    @contextmanager
    def service(self, of_class: str, name: str) -> Iterator[int | None]:
        """The first service of that class and name, if there is one."""
        with ExitStack() as owner:
            yield next((each for each in self._services(owner, of_class) if self._name(each) == name), None)

    def data(self, of_class: str, prefix: str, key: str) -> bytes:
        """A binary property, from the first service with such a name that has it. Empty if none does."""
        with ExitStack() as owner:
            name = self._cf.string(owner, key)
            for service in self._services(owner, of_class):
                if self._name(service).startswith(prefix):
                    value = self._c.IORegistryEntryCreateCFProperty(service, name, None, 0)
                    if data := self._cf.data(self._cf.own(owner, value)):
                        return data
        return b""

    def _services(self, owner: ExitStack, of_class: str) -> Iterator[int]:
        iterator = c_uint32()
        matching = self._c.IOServiceMatching(of_class.encode())  # The next call consumes it.
        if self._c.IOServiceGetMatchingServices(0, matching, byref(iterator)) or not iterator.value:
            return
        owner.callback(self._c.IOObjectRelease, iterator.value)
        while service := self._c.IOIteratorNext(iterator):
            owner.callback(self._c.IOObjectRelease, service)
            yield service

    def _name(self, service: int) -> str:
        name = ctypes.create_string_buffer(_NAME_BYTES)
        return "" if self._c.IORegistryEntryGetName(service, name) else name.value.decode(errors="replace")
