"""The child that calls the private IOReport library, and answers with its counters as they are.

A request has `groups`, each [group, subgroup or null, pattern of whole channel names], and `table`, the
[class, start of the name, key] of a registry property. `libraries` may replace paths. The first request
settles all three.
"""

import re
import struct
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import POINTER, byref, c_int32, c_int64, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from latmond.children.child import answering
from latmond.model.readings import UnavailableError
from latmond.sensors.apple.frameworks import LIBRARIES, CoreFoundation, Registry, Signatures, bind

_IOREPORT: Signatures = {
    "IOReportCopyChannelsInGroup": (c_void_p, c_void_p, c_void_p, c_uint64, c_uint64, c_uint64),
    "IOReportCreateSubscription": (c_void_p, c_void_p, c_void_p, POINTER(c_void_p), c_uint64, c_void_p),
    "IOReportCreateSamples": (c_void_p, c_void_p, c_void_p, c_void_p),
    "IOReportChannelGetChannelName": (c_void_p, c_void_p),
    "IOReportChannelGetUnitLabel": (c_void_p, c_void_p),
    "IOReportChannelGetFormat": (c_int32, c_void_p),
    "IOReportSimpleGetIntegerValue": (c_int64, c_void_p, c_int32),
    "IOReportStateGetCount": (c_int32, c_void_p),
    "IOReportStateGetNameForIndex": (c_void_p, c_void_p, c_int32),
    "IOReportStateGetResidency": (c_int64, c_void_p, c_int32),
}
_MACH: Signatures = {
    "mach_absolute_time": (c_uint64,),
    "mach_continuous_time": (c_uint64,),
    "mach_timebase_info": (c_int32, POINTER(c_uint32)),
}
_SIMPLE, _STATE = 1, 2
_TIMESTAMP = struct.Struct("<24xQ")  # In an IOReportElement, after two ids and the channel's type.
_RETRY_SAMPLES = 60


class _Group(NamedTuple):
    name: str
    subgroup: str | None
    pattern: str


class Reporter:
    """Each group has its own subscription, since one can be listed and still refuse."""

    def __init__(self, request: Mapping[str, Any]) -> None:
        libraries = LIBRARIES | request.get("libraries", {})
        self._c = bind(libraries["IOReport"], _IOREPORT)
        self._mach = bind(libraries["System"], _MACH)
        self._cf = CoreFoundation(libraries)
        self._table = Registry(libraries).data(*request["table"])
        self._timebase = (c_uint32 * 2)()
        self._mach.mach_timebase_info(self._timebase)
        self._groups = [_Group(*group) for group in request["groups"]]
        self._subscriptions: dict[_Group, tuple[int, int]] = {}
        self._refused: list[_Group] = []
        self._owner = ExitStack()
        self._samples = 0

    def sample(self) -> dict[str, Any]:
        self._samples += 1
        if not self._subscriptions:
            self._refused = [group for group in self._groups if not self._subscribe(group)]
        elif self._samples % _RETRY_SAMPLES == 0:  # Listing a group walks the whole registry.
            self._refused = [group for group in self._refused if not self._subscribe(group)]
        if not self._subscriptions and not self._refused:
            raise UnavailableError("IOReport has no energy or activity channels, as in a virtual machine")
        if not (rows := [row for group in self._subscriptions for row in self._rows(group)]):
            self.close()
            raise OSError("IOReport lists its channels but gives no samples")
        return {
            "channels": rows,
            "table": self._table.hex(),
            "timebase": list(self._timebase),
            "absolute_time": self._mach.mach_absolute_time(),
            "continuous_time": self._mach.mach_continuous_time(),
        }

    def close(self) -> None:
        self._subscriptions.clear()
        self._owner.close()

    def _subscribe(self, group: _Group) -> bool:
        """False if it refused. A group with nothing of interest is left alone."""
        cf = self._cf
        with ExitStack() as owner:
            subgroup = cf.string(owner, group.subgroup) if group.subgroup else None
            listed = self._c.IOReportCopyChannelsInGroup(cf.string(owner, group.name), subgroup, 0, 0, 0)
            if not cf.own(owner, listed) or not self._matching(listed, group):
                return True
            if not (wanted := cf.mutable_copy(owner, listed)):
                return False
            granted = c_void_p()
            subscription = self._c.IOReportCreateSubscription(None, wanted, byref(granted), 0, None)
            channels = cf.own(owner, granted.value) or wanted
            if not cf.own(owner, subscription):
                return False
            self._subscriptions[group] = subscription, channels
            self._owner.enter_context(owner.pop_all())
        return True

    def _matching(self, report: int, group: _Group) -> list[tuple[str, int]]:
        matches = re.compile(group.pattern).fullmatch
        channels = self._cf.items(self._cf.get(report, "IOReportChannels"))
        named = ((self._cf.text(self._c.IOReportChannelGetChannelName(each)), each) for each in channels)
        return [(name, channel) for name, channel in named if matches(name)]

    def _rows(self, group: _Group) -> list[dict[str, Any]]:
        with ExitStack() as owner:
            sample = self._cf.own(owner, self._c.IOReportCreateSamples(*self._subscriptions[group], None))
            return [
                {"group": group.name, "name": name, **self._contents(channel)}
                for name, channel in (self._matching(sample, group) if sample else ())
            ]

    def _contents(self, channel: int) -> dict[str, Any]:
        c, cf = self._c, self._cf
        kind = c.IOReportChannelGetFormat(channel)
        if kind == _SIMPLE:
            element = cf.data(cf.get(channel, "RawElements"))
            return {
                "unit": cf.text(c.IOReportChannelGetUnitLabel(channel)),
                "value": c.IOReportSimpleGetIntegerValue(channel, 0),
                "timestamp": _TIMESTAMP.unpack_from(element)[0] if len(element) >= _TIMESTAMP.size else None,
            }
        if kind == _STATE:
            states = [
                [cf.text(c.IOReportStateGetNameForIndex(channel, i)), c.IOReportStateGetResidency(channel, i)]
                for i in range(c.IOReportStateGetCount(channel))
            ]
            return {"states": states}
        return {}


_reporter: Reporter | None = None


@answering
def handle(request: dict[str, Any]) -> dict[str, Any]:
    global _reporter
    _reporter = _reporter or Reporter(request)
    return _reporter.sample()
