"""The Prometheus Operator runs a Prometheus that takes the chart's ServiceMonitor and rules."""

import json
import os
import urllib.parse
import urllib.request

import pytest
import yaml
from neighbours import CHART, TESTBED, action, install_crds, kubectl, load_our_image, load_programs, running, until
from rig import answers, eventually, shell

PROMETHEUS, RELOADER = "testbed.invalid/prometheus:1", "testbed.invalid/reloader:1"
SELECTOR = {"matchLabels": {"release": "monitoring"}}


def install(**values):
    wanted = {"enabled": True, "labels": SELECTOR["matchLabels"]}
    values["monitoring"] = {"serviceMonitor": wanted | {"interval": "2s"}, "prometheusRule": wanted}
    arguments = f"upgrade --install taskaction-operator {CHART} -n taskaction --create-namespace --wait -f -"
    shell("helm", *arguments.split(), stdin=json.dumps(values))


@pytest.fixture(scope="module")
def ask():
    install_crds(os.environ["PROMETHEUS_CRDS"])
    load_our_image()
    load_programs(PROMETHEUS, {"bin/prometheus": "prometheus"})
    load_programs(RELOADER, {"bin/prometheus-config-reloader": "prometheus-config-reloader"})
    install()
    # It may find targets, and nothing else: the token for the metrics is the ServiceMonitor's own.
    kubectl("create clusterrole discovery --verb=get,list,watch --resource=services,endpoints,pods")
    kubectl("create clusterrolebinding discovery --clusterrole=discovery --serviceaccount=default:default")
    spec = {
        "image": PROMETHEUS,
        "version": "v2.34.0",
        "evaluationInterval": "2s",
        "serviceMonitorSelector": SELECTOR,
        "serviceMonitorNamespaceSelector": {},
        "ruleSelector": SELECTOR,
        "ruleNamespaceSelector": {},
    }
    resource = {"apiVersion": "monitoring.coreos.com/v1", "kind": "Prometheus", "metadata": {"name": "main"}}
    kubectl("create -f -", resource | {"spec": spec})
    with running(f"prometheus-operator --web.listen-address=127.0.0.1:8080 --prometheus-config-reloader={RELOADER}"):
        pod = until("pod prometheus-main-0", lambda it: it["status"]["containerStatuses"][1]["ready"])
        address = f"http://{pod['status']['podIP']}:9090"
        eventually(lambda: answers(f"{address}/-/ready"))

        def ask(path, **query):
            with urllib.request.urlopen(f"{address}/api/v1/{path}?{urllib.parse.urlencode(query)}") as answer:
                return json.load(answer)["data"]

        yield ask


def healthy_targets(ask):
    return [it["scrapeUrl"] for it in ask("targets")["activeTargets"] if it["health"] == "up"]


def test_both_replicas_are_scraped_with_tls_and_one_leads(ask):
    eventually(lambda: len(healthy_targets(ask)) == 2)
    assert all(url.startswith("https://") for url in healthy_targets(ask))
    eventually(lambda: sorted(it["value"][1] for it in ask("query", query="taskaction_leader")["result"]) == ["0", "1"])


def test_every_rule_is_loaded_and_only_a_failure_alerts(ask):
    def rules():
        return [rule for group in ask("rules")["groups"] for rule in group["rules"]]

    ours = yaml.safe_load((CHART / "files/alerts.yaml").read_text())
    names = sorted(rule["alert"] for group in ours["groups"] for rule in group["rules"])
    eventually(lambda: sorted(rule["name"] for rule in rules() if rule["health"] == "ok") == names)
    kubectl("create -f -", action("broken", "exit 3"))
    firing = eventually(lambda: [it for it in ask("alerts")["alerts"] if it["state"] == "firing"])
    assert [it["labels"]["alertname"] for it in ask("alerts")["alerts"]] == ["TaskActionFailed"]
    assert "kubectl taskaction why broken -n default" in str(firing[0]["annotations"])


def test_a_certificate_of_ones_own_is_verified(ask):
    before = set(healthy_targets(ask))
    name = "subjectAltName=DNS:taskaction-operator.taskaction.svc"
    request = f"req -x509 -newkey rsa:2048 -nodes -subj /CN=metrics -addext {name} -keyout tls.key -out tls.crt"
    shell("openssl", *request.split(), cwd=TESTBED)
    files = " ".join(
        f"--from-file={it}" for it in (TESTBED / "tls.key", TESTBED / "tls.crt", f"ca.crt={TESTBED}/tls.crt")
    )
    kubectl(f"create secret generic metrics -n taskaction {files}")
    install(metrics={"tlsSecret": "metrics"})
    eventually(lambda: "server_name: taskaction-operator.taskaction.svc" in ask("status/config")["yaml"])
    eventually(lambda: len(set(healthy_targets(ask)) - before) == 2)
    assert "insecure_skip_verify: true" not in ask("status/config")["yaml"]
