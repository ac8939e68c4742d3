"""The Compose, container and Kubernetes files, as far as they can be checked without an engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from latmond.settings.catalog import ENTRIES
from tests.support.needs import linux_only, missing, program

pytestmark = linux_only

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
URL = "http://127.0.0.1:1/hook?token=s3cret&x=$HOME'"
DAEMON = ENTRIES["web.listen_address"]


def output(*command, **options):
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, **options).stdout


@pytest.fixture
def root(tmp_path):
    """A clone's files, without whatever the owner of this one has set up."""
    root = tmp_path / "clone"
    for folder in ("deploy", "grafana"):
        shutil.copytree(ROOT / folder, root / folder, ignore=shutil.ignore_patterns("local"))
    shutil.copy(ROOT / "Makefile", root)
    return root


def dashboards(root, system="Linux", url=""):
    """Runs `make dashboards`, with a Compose that writes the stack to stack.json instead of starting it."""
    real = shutil.which("docker-compose") or f"{shutil.which('docker') or missing('Docker Compose')} compose"
    scripts = {
        "uname": f"echo {system}",
        "compose": 'all=$*; echo "$all" >arguments; printf %s "$ALERT_URL" >given\n'
        f"{real} ${{all% up *}} config --format json >stack.json",
    }
    for name, text in scripts.items():
        (root / name).write_text(f"#!/bin/sh\n{text}\n")
        (root / name).chmod(0o755)
    env = os.environ | {"PATH": f"{root}:{os.environ['PATH']}", "MAKEFLAGS": "", "ALERT_URL": url}
    command = ["make", "dashboards", "COMPOSE=compose"]
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)


def started(root):
    return json.loads((root / "stack.json").read_text())


def stack(root, system):
    """The services that `make dashboards` would start on that system."""
    done = dashboards(root, system)
    assert done.returncode == 0, done.stderr
    assert (root / "arguments").read_text().endswith(" up --detach --force-recreate\n")
    services = started(root)["services"]
    mounts = [
        mount for service in services.values() for mount in service["volumes"] if mount["type"] == "bind"
    ]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)
    [provider] = yaml.safe_load((ROOT / "grafana/provisioning/dashboards/latmond.yml").read_text())[
        "providers"
    ]
    shown = {Path(m["source"]) for m in mounts if m["target"].startswith(provider["options"]["path"])}
    assert shown == set(root.glob("grafana/*.json"))
    return services["prometheus"], services["grafana"]


def scraped(prometheus):
    [folder] = [mount for mount in prometheus["volumes"] if mount["type"] == "bind"]
    path = prometheus["command"][0].removeprefix("--config.file=").replace(folder["target"], folder["source"])
    assert "2 rule files found" in output(program("promtool"), "check", "config", path)
    [job] = yaml.safe_load(Path(path).read_text())["scrape_configs"]
    return job["static_configs"][0]["targets"]


def test_on_linux_the_stack_shares_the_daemons_loopback_and_binds_nothing_else(root):
    prometheus, grafana = stack(root, "Linux")
    assert prometheus["network_mode"] == grafana["network_mode"] == "host"
    assert scraped(prometheus) == [DAEMON.show(DAEMON.field.default)]
    assert "--web.listen-address=127.0.0.1:9090" in prometheus["command"]
    assert grafana["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    assert grafana["environment"]["PROMETHEUS_URL"] == "http://127.0.0.1:9090"


def test_on_a_mac_it_goes_through_the_virtual_machine_and_publishes_on_loopback(root):
    prometheus, grafana = stack(root, "Darwin")
    assert scraped(prometheus) == ["host.docker.internal:19743"]
    for service, port in ((prometheus, 9090), (grafana, 3000)):
        assert "network_mode" not in service
        assert [(each["host_ip"], each["target"]) for each in service["ports"]] == [("127.0.0.1", port)]
    assert not [flag for flag in prometheus["command"] if "listen-address" in flag]
    assert grafana["environment"]["GF_SERVER_HTTP_ADDR"] == "0.0.0.0"
    assert grafana["environment"]["PROMETHEUS_URL"] == "http://prometheus:9090"


@pytest.mark.parametrize("system", ["Linux", "Darwin"])
def test_the_documented_local_configuration_replaces_the_generated_one(root, system):
    (local := root / "deploy/local/prometheus.yml").parent.mkdir()
    local.write_text((ROOT / "docs/grafana.md").read_text().split("```yaml\n")[1].split("```")[0])
    prometheus, _ = stack(root, system)
    mounts = {mount["target"]: Path(mount["source"]) for mount in prometheus["volumes"]}
    assert mounts[prometheus["command"][0].removeprefix("--config.file=")] == local
    assert mounts["/local"] == local.parent
    assert "SUCCESS" in output(program("promtool"), "check", "config", "--syntax-only", local)
    assert "No one" not in dashboards(root, system, URL).stdout
    local.write_text(re.sub("alerting:.*", "", local.read_text()))
    assert "No one would be told" in dashboards(root, system).stdout


def alertmanagers(stack):
    """Those that Prometheus is told of by Compose."""
    [mount] = stack["services"]["prometheus"]["configs"]
    assert mount["target"] in (DEPLOY / "prometheus/prometheus.yml").read_text()
    return yaml.safe_load(stack["configs"][mount["source"]]["content"])[0]["targets"]


def test_without_a_receiver_it_says_so_and_how_to_give_one(root):
    assert re.search(r"No one would be told.*\n  ALERT_URL=\S+ make dashboards\n", dashboards(root).stdout)
    assert (started(root)["services"].keys(), alertmanagers(started(root))) == ({"prometheus", "grafana"}, [])


@pytest.mark.parametrize(
    ("system", "address"), [("Linux", "127.0.0.1:9093"), ("Darwin", "alertmanager:9093")]
)
def test_one_variable_gives_a_receiver_which_is_remembered_and_kept_private(root, system, address):
    for url in (URL, ""):
        done = dashboards(root, system, url)
        assert "Alerts go to" in done.stdout
        assert "s3cret" not in done.stdout + done.stderr
        assert (root / "given").read_text() == URL
        (root / "given").unlink()
        [saved] = [file for file in root.rglob("*") if file.is_file() and "s3cret" in file.read_text()]
        assert saved.stat().st_mode & 0o777 == 0o600
        assert alertmanagers(started(root)) == [address]
    service = started(root)["services"]["alertmanager"]
    [secret] = service["secrets"]
    assert (secret["target"], secret["uid"], secret["mode"]) in [
        ("/run/secrets/alert-url", "65534", mode) for mode in ("0400", 0o400)
    ]
    if system == "Linux":
        assert f"--web.listen-address={address}" in service["command"]
    else:
        assert [each["host_ip"] for each in service["ports"]] == ["127.0.0.1"]


@pytest.mark.parametrize("url", ["tgram://s3cret/1", f"{URL} {URL}", "https://"])
def test_a_url_that_alertmanager_cannot_use_is_refused(root, url):
    done = dashboards(root, url=url)
    assert (done.returncode, done.stderr.startswith("ALERT_URL must"), "s3cret" in done.stderr) == (
        2,
        True,
        False,
    )
    assert not any((root / name).exists() for name in ("stack.json", "deploy/local"))


def kustomized(folder):
    return {
        each["kind"]: each for each in yaml.safe_load_all(output(program("kubectl"), "kustomize", folder))
    }


def test_the_pod_monitor_finds_the_daemon_set_and_the_image_fits_it():
    objects = kustomized(DEPLOY / "kubernetes")
    pod, monitor = objects["DaemonSet"]["spec"]["template"], objects["PodMonitor"]["spec"]
    [container] = pod["spec"]["containers"]
    [port] = container["ports"]
    assert monitor["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert monitor["podMetricsEndpoints"][0]["port"] == port["name"]
    assert not container["securityContext"].get("privileged")
    image = dict(re.findall(r"^ENV (LATMOND_\w+)=(.*)", (DEPLOY / "Containerfile").read_text(), re.MULTILINE))
    assert image["LATMOND_WEB_LISTEN_ADDRESS"] == f":{port['containerPort']}"
    assert image["LATMOND_STATE_DIR"] in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert {*image, *(each["name"] for each in container["env"])} <= {e.variable for e in ENTRIES.values()}


def test_the_operator_gets_the_same_rules_under_the_label_that_its_chart_selects():
    objects = kustomized(DEPLOY / "kubernetes")
    files = sorted(DEPLOY.glob("prometheus/*.rules.yml"))
    groups = [group for file in files for group in yaml.safe_load(file.read_text())["groups"]]
    assert objects["PrometheusRule"]["spec"]["groups"] == groups
    assert all("release" in objects[kind]["metadata"]["labels"] for kind in ("PodMonitor", "PrometheusRule"))


def test_the_gpu_patch_applies(tmp_path):
    folder = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    file = folder / "kustomization.yaml"
    file.write_text(file.read_text().replace("# patches:", "patches:"))
    [container] = kustomized(folder)["DaemonSet"]["spec"]["template"]["spec"]["containers"]
    assert container["securityContext"]["privileged"]
    assert container["env"] == [{"name": "LATMOND_CANARY_GPU", "value": "auto"}]
