"""The chart's renders, and its dashboard's queries as Grafana would send them."""

import json

import yaml

from cluster import ROOT, SYSTEM, TOOLS, command

CHART = ROOT / "charts" / "agentrun"
ALERTS = CHART / "files" / "alerts.yaml"


def template(values=None, *arguments, check=True):
    helm = (TOOLS / "helm", "template", "agentrun", CHART, "--namespace", SYSTEM, "--values=-", *arguments)
    return command(*helm, stdin=json.dumps(values or {}), check=check)


def render(values=None, *arguments):
    """The objects, by `Kind/name`."""
    objects = filter(None, yaml.load_all(template(values, *arguments).stdout, yaml.CSafeLoader))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def dashboard_queries(queue=".*", window="10m"):
    variables = {"$queue": queue, "$__range": window, "$__rate_interval": window}
    for panel in json.loads((CHART / "files" / "dashboard.json").read_text())["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"]
            for name, value in variables.items():
                query = query.replace(name, value)
            yield panel["title"], query
