"""The URLs to notify, under `service install`."""

import stat
import tempfile
from pathlib import Path

import pytest

from latmond.admin.service import Host, service_for
from latmond.admin.service.preflight import preflight
from latmond.admin.service.receivers import add_receiver
from latmond.core.errors import InputError
from latmond.core.files import credential_name
from latmond.settings.load import load
from tests.support.receivers import TOKEN

URL = f"ntfy://{TOKEN}"


@pytest.mark.parametrize(
    "before", [None, "[sample]\ninterval = 3", "[notify] # whom\n[sample]\ninterval = 3\n"]
)
def test_a_url_reaches_the_service_only_as_a_credential(tmp_path, before):
    service = service_for(Host(tmp_path, lambda _: (0, ""), list, 0), user=False, manager="systemd")
    [settings] = service.settings_files
    if before:
        settings.parent.mkdir(parents=True)
        settings.write_text(before)
    for url in (URL, URL, f"{URL}2"):
        kept = add_receiver(url, settings, service.secret_owner)
    needs = preflight(settings)
    service.install(None, needs.files)
    loaded = load(settings).settings
    assert [each.url for each in loaded.notify.receivers()] == [URL, f"{URL}2"]
    assert (needs.has_receivers, loaded.sample.interval) == (True, 3 if before else 5)
    assert [file for file in tmp_path.rglob("*") if file.is_file() and TOKEN in file.read_text()] == [kept]
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert (
        f"LoadCredential={credential_name(kept)}:{kept}" in next(tmp_path.rglob("secrets.conf")).read_text()
    )


def test_a_bad_url_changes_nothing(tmp_path):
    with pytest.raises(InputError, match="expected a URL"):
        add_receiver(TOKEN, tmp_path / "latmond.toml", None)
    assert not list(tmp_path.iterdir())


def test_settings_with_a_url_that_all_can_read_are_refused():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # pytest's own folders are closed to others.
        Path(folder).chmod(0o755)
        (settings := Path(folder, "latmond.toml")).write_text(f'[notify]\nurl = "{URL}"')
        settings.chmod(0o644)
        with pytest.raises(InputError, match=f"chmod 600 {settings}"):
            preflight(settings)
        settings.chmod(0o600)
        assert preflight(settings).has_receivers
