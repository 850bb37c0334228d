"""The dashboard against Grafana's published schemas and its linter. Grafana itself is not run."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from rig import HERE, REPOSITORY, shell

PATH = REPOSITORY / "charts/taskaction-operator/files/dashboard.json"
DASHBOARD = json.loads(PATH.read_text())


def problems(value, file, definition):
    schema = json.loads(Path(os.environ["GRAFANA_SCHEMAS"], f"{file}.jsonschema.json").read_text())
    validator = jsonschema.Draft7Validator(
        {"definitions": schema["definitions"], "$ref": f"#/definitions/{definition}"}
    )
    return [jsonschema.exceptions.best_match([error]).message for error in validator.iter_errors(value)]


def test_the_dashboard_fits_the_schema():
    assert problems(DASHBOARD, "dashboard", "Dashboard") == []


@pytest.mark.parametrize("panel", [it for it in DASHBOARD["panels"] if it["type"] != "row"], ids=lambda it: it["title"])
def test_a_panels_options_fit_the_schema_of_its_type(panel):
    assert problems(panel["options"], panel["type"], "Options") == []
    if custom := panel["fieldConfig"]["defaults"].get("custom"):
        assert problems(custom, panel["type"], "FieldConfig") == []


def test_the_linter_finds_nothing():
    shell("dashboard-linter", "lint", "--strict", f"--config={HERE}/dashboard.lint", PATH)
