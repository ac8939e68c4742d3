"""Reads `--web.config.file`, in the format of Prometheus's exporter toolkit."""

import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from latmond.core.errors import InputError
from latmond.core.files import read_text, readable, with_plain_spaces
from latmond.core.text import clean, describe

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_MINIMUMS = {**_VERSIONS, **dict.fromkeys(("TLS10", "TLS11"), ssl.TLSVersion.TLSv1_2)}
_CLIENTS = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
_FILES = ("cert_file", "key_file", "client_ca_file")
_TLS_KEYS = (*_FILES, "client_auth_type", "min_version", "max_version", "prefer_server_cipher_suites")
_SECTIONS = {
    "tls_server_config": _TLS_KEYS,
    "basic_auth_users": None,
    "http_server_config": ("http2", "headers"),
}
_HEADERS = (
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
)
_NULLS = (None, "", "~", "null", "Null", "NULL")
# Quoted text, and the inside of a plain name or value.
_YAML_TEXT = r""""[^"\n]*"|'[^'\n]*'|(?<=[^\s:])\xa0+(?=[^\s#:])"""
_BCRYPT = re.compile(r"\$2[aby]\$(0[4-9]|1[0-5])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}")

Stamps = Mapping[Path, tuple[int, int] | None]


def stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns


@dataclass(frozen=True)
class WebConfig:
    tls: ssl.SSLContext | None = None
    users: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    path: Path | None = None
    stamps: Stamps = field(default_factory=dict)
    """The inode and change time of each file that it was read from, to notice a renewal."""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def checks_clients(self) -> bool:
        return bool(self.tls and self.tls.verify_mode == ssl.CERT_REQUIRED)

    @property
    def guards(self) -> set[str]:
        kinds = {"tls": self.tls, "client-certificates": self.checks_clients, "passwords": self.users}
        return {name for name, used in kinds.items() if used}


def _parse(text: str) -> Any:
    import yaml

    class Loader(yaml.BaseLoader):
        """Every value is text, so a user may be called `no`. A repeated key would hide the first."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) < len(node.value):
                raise ValueError(f"a key is repeated, from line {node.start_mark.line + 1} on")
            return mapping

    try:
        return yaml.load(with_plain_spaces(text, _YAML_TEXT), Loader)
    except (yaml.YAMLError, RecursionError) as error:  # Its message would quote a line that may be secret.
        mark = getattr(error, "problem_mark", None)
        raise ValueError("not valid YAML" + (f", at line {mark.line + 1}" if mark else "")) from None


def _section(value: Any, name: str, keys: tuple[str, ...] | None) -> dict[str, Any]:
    if value in _NULLS:
        return {}
    if not isinstance(value, dict):
        raise ValueError(f"{name}: expected keys and values")
    for key in value.keys() - set(keys or value):
        raise ValueError(f"latmond does not implement `{clean(key)}`; {name} takes {', '.join(keys or ())}")
    return {key: each for key, each in value.items() if not keys or each not in _NULLS}


def _choice(tls: Mapping[str, Any], key: str, choices: Mapping[str, Any], default: str) -> Any:
    if not isinstance(value := tls.get(key) or default, str) or value not in choices:
        raise ValueError(f"{key}: latmond implements {', '.join(choices)}")
    return choices[value]


def _no_passphrase() -> NoReturn:
    raise ValueError("key_file: a key with a passphrase cannot be used")


def _context(tls: Mapping[str, Any], files: Mapping[str, Path]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _choice(tls, "min_version", _MINIMUMS, "TLS12")
    context.maximum_version = _choice(tls, "max_version", _VERSIONS, "TLS13")
    context.verify_mode = _choice(tls, "client_auth_type", _CLIENTS, "NoClientCert")
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # The clients' CA may be an intermediate one.
    if context.minimum_version > context.maximum_version:
        raise ValueError("min_version is above max_version")
    if not {"cert_file", "key_file"} <= files.keys():
        raise ValueError("tls_server_config needs both cert_file and key_file")
    if ("client_ca_file" in files) != (context.verify_mode != ssl.CERT_NONE):
        raise ValueError("client_ca_file and a client_auth_type that verifies go together")
    texts = {}
    for key, path in files.items():
        try:
            texts[key] = read_text(path)
        except ValueError as error:
            raise ValueError(f"{key} {path}: {error}") from error
    try:
        context.load_cert_chain(readable(files["cert_file"]), readable(files["key_file"]), _no_passphrase)
    except OSError as error:
        raise ValueError(f"cert_file and key_file are no matching pair in PEM ({describe(error)})") from error
    if "client_ca_file" in texts:
        try:
            context.load_verify_locations(cadata=texts["client_ca_file"].encode("ascii", "ignore").decode())
        except (OSError, ValueError) as error:
            raise ValueError("client_ca_file holds no certificate in PEM") from error
    return context


def _users(users: Mapping[str, Any]) -> dict[str, bytes]:
    for name, digest in users.items():
        if not isinstance(digest, str) or not _BCRYPT.fullmatch(digest):
            raise ValueError(f"the password of `{clean(name)}` is no bcrypt hash with a cost from 4 to 15")
    return {name: digest.encode() for name, digest in users.items()}


def _headers(http: Mapping[str, Any]) -> dict[str, str]:
    headers = _section(http.get("headers"), "headers", _HEADERS)
    for name, value in headers.items():
        if not (isinstance(value, str) and value.strip().isprintable()):
            raise ValueError(f"{name}: expected one line of text")
    return {name: value.strip() for name, value in headers.items()}


def _sections(path: Path) -> list[dict[str, Any]]:
    top = _section(_parse(read_text(path)), "the file", tuple(_SECTIONS))
    return [_section(top.get(name), name, keys) for name, keys in _SECTIONS.items()]


def wants_tls(path: Path | None) -> bool:
    """Whether this web config turns TLS on. It reads no key, since a client may not be allowed to."""
    try:
        return bool(path and _sections(path)[0])
    except ValueError:
        return False


def load_web_config(path: Path | None) -> WebConfig:
    if not path:
        return WebConfig()
    try:
        stamps = {path: stamp(path)}
        tls, users, http = _sections(path)
        files = {key: path.parent / str(tls[key]) for key in _FILES if tls.get(key)}
        stamps |= {file: stamp(file) for file in files.values()}
        return WebConfig(_context(tls, files) if tls else None, _users(users), path, stamps, _headers(http))
    except ValueError as error:
        raise InputError(f"web.config_file {path}: {error}") from error
