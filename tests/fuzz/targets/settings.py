"""What a user sets, in files and in the environment."""

from contextlib import chdir

import trustme

from latmond.core.address import split_address
from latmond.core.errors import InputError
from latmond.core.units import parse_duration, parse_size
from latmond.export.http.web_config import load_web_config
from latmond.settings.catalog import ENTRIES
from latmond.settings.load import load
from latmond.settings.plan import plan_canaries, plan_llms
from tests.fuzz import seeds
from tests.fuzz.target import Target, named, of_file, of_text, text_of


def settings(folder):
    def plan(path):
        loaded = load(path, environ={})
        return plan_canaries(loaded), plan_llms(loaded)

    (folder / "a.onnx").touch()
    return of_file(folder / "latmond.toml", plan, seeds.SETTINGS, cost=5)


def variables(folder):
    def plan(data):
        lines = text_of(data).replace("\0", "").split("\n")  # No environment can hold a NUL.
        environ = dict(line.partition("=")[::2] for line in lines)
        with chdir(folder):
            loaded = load(folder / "empty.toml", environ=environ)
            plan_canaries(loaded), plan_llms(loaded)

    for name in ("empty.toml", "web.yml"):
        (folder / name).touch()
    (folder / "key").write_text("secret")
    (folder / "key").chmod(0o600)
    assert [
        each.variable
        for each in ENTRIES.values()
        if f"{each.variable}=".encode() not in b"".join(seeds.VARIABLES)
    ] == []
    return Target(plan, seeds.VARIABLES, (InputError,), cost=4)


def web_config(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return of_file(folder / "web.yml", load_web_config, seeds.WEB_CONFIGS, cost=4)


TARGETS = {
    **named(settings, variables, web_config),
    "durations": of_text(parse_duration, b"0.2", b"200ms", b"1m30s"),
    "sizes": of_text(parse_size, b"4096", b"1.5 GB", b"512MiB"),
    "addresses": of_text(split_address, b"127.0.0.1:80", b"[::1]:80"),
}
