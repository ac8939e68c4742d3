"""Listen addresses, written as Prometheus's exporters write them."""

import functools
import ipaddress
import re
import socket

DEFAULT_ADDRESS = "127.0.0.1:19743"

_ADDRESS = re.compile(r"(?:\[([0-9a-fA-F:.]+(?:%\w+)?)\]|([A-Za-z0-9._-]*)):([0-9]{1,5})")


def split_address(text: str) -> tuple[str, int]:
    """Host and port. An empty host means every interface."""
    match = _ADDRESS.fullmatch(text.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError("expected HOST:PORT, [IPV6]:PORT or :PORT, with a port up to 65535")
    return match[1] or match[2], int(match[3])


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@functools.lru_cache(maxsize=256)
def is_this_machine(host: str) -> bool:
    """Whether a client reaches this machine by that name or address. No name is looked up."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        own = socket.gethostname().casefold()
        short = own.partition(".")[0]
        return host.casefold().removesuffix(".") in ("localhost", own, short, f"{short}.local")
    if address.is_loopback or address.is_unspecified:
        return True
    try:
        # Connecting a datagram socket sends nothing. It only picks the source address for that route.
        with socket.socket(
            socket.AF_INET6 if address.version == 6 else socket.AF_INET, socket.SOCK_DGRAM
        ) as udp:
            udp.connect((host, 9))
            return ipaddress.ip_address(udp.getsockname()[0]) == address
    except OSError:
        return False


def local_address(listening: str) -> str:
    """Where a client on the same machine finds it."""
    host, port = split_address(listening)
    return join_address({"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port)


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
