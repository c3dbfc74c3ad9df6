"""Reads a server's metrics and health checks."""

import re

import httpx
from prometheus_client.parser import text_string_to_metric_families

MONITORED = ("--metrics-port", 0)


class Scraper:
    def __init__(self, server):
        self._address = re.search(r"checks are at ([\d.:]+)", server.await_log("checks are at").log)[1]

    def get(self, path):
        return httpx.get(f"http://{self._address}{path}", trust_env=False, timeout=30)

    def checks(self):
        return self.get("/healthz").status_code, self.get("/readyz").status_code

    def total(self, name, **labels):
        """Of the series that have those labels."""
        families = text_string_to_metric_families(self.get("/metrics").text)
        samples = (each for family in families for each in family.samples if each.name == f"dueline_{name}")
        return sum(each.value for each in samples if labels.items() <= each.labels.items())
