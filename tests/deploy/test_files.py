"""deploy/ and the operations page against the gateway that they describe."""

import json
import re
from pathlib import Path

import pytest
import yaml

from gateway.settings import Settings, load_settings
from tests.support.stores import ACL_RULES
from tests.support.traffic import samples

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
ALERTS = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = json.loads((DEPLOY / "dashboard.json").read_text())["panels"]
OPERATIONS = (ROOT / "docs" / "operations.md").read_text()
# For the last settlements, and for closing down.
MARGIN_SECONDS = 30


@pytest.fixture
def exposed(start_farebox, provider):
    """The samples of a gateway that has served a call, and had one wait for a person."""
    server = start_farebox(provider.config(), FAREBOX_HANDOFF_WAIT_SECONDS=0.01)
    key = server.admin.open("acme", caps={"calls": 1}, on_cap="wait")
    assert [key.chat().status_code for _ in range(2)] == [200, 402]
    return [sample for sample in samples(server) if sample.name.startswith("farebox_")]


def test_every_series_that_is_named_exists_and_every_metric_is_explained(exposed):
    queries = [rule["expr"] for rule in ALERTS] + [it["expr"] for panel in PANELS for it in panel["targets"]]
    for query in queries:
        for name, selector in re.findall(r"(farebox_\w+)(\{.*?\})?", query):
            wanted = dict(re.findall(r'(\w+)="(.*?)"', selector))
            grouped = set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query))))
            assert any(
                it.name == name and wanted.items() <= it.labels.items() and grouped <= it.labels.keys()
                for it in exposed
            ), query
    names = {re.sub(r"_(bucket|sum|count)$", "", sample.name) for sample in exposed}
    assert set(re.findall(r"`(farebox_\w+)`", OPERATIONS)) == names


def test_every_alert_is_explained():
    assert set(re.findall(r"`(Farebox\w+)`", OPERATIONS)) == {rule["alert"] for rule in ALERTS}


def test_the_documented_rights_are_the_tested_ones():
    assert ACL_RULES in (ROOT / "docs" / "deployment.md").read_text()


def test_containers_get_time_to_finish_their_streams():
    settings = load_settings(DEPLOY / "kubernetes" / "farebox.toml")
    pod = next(yaml.safe_load_all((DEPLOY / "kubernetes" / "farebox.yaml").read_text()))["spec"]["template"][
        "spec"
    ]
    needed = settings.shutdown_delay_seconds + settings.shutdown_grace_seconds + MARGIN_SECONDS
    assert pod["terminationGracePeriodSeconds"] >= needed
    service = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["farebox"]
    assert (
        int(service["stop_grace_period"].removesuffix("s"))
        >= Settings().shutdown_grace_seconds + MARGIN_SECONDS
    )


def test_every_variable_is_a_setting():
    files = [ROOT / "Dockerfile", DEPLOY / "compose.yaml", DEPLOY / "kubernetes" / "farebox.yaml"]
    names = {name.lower() for file in files for name in re.findall(r"FAREBOX_(\w+)", file.read_text())}
    assert names - Settings.model_fields.keys() == {"config"}
