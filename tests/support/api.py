"""Calls a gateway."""

import json
import re
from decimal import Decimal
from pathlib import Path
from urllib.parse import quote

import httpx

from tests.support.processes import DUELINE, run_dueline


def path_of(task_id, suffix=""):
    return f"/v1/tasks/{quote(task_id, safe='')}{suffix}"


def exactly(response):
    return json.loads(response.content, parse_float=Decimal)


class Api(httpx.Client):
    def __init__(self, url, key=None):
        super().__init__(
            base_url=url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=30, trust_env=False
        )
        self.url = url

    def create(self, task_id, **fields):
        return self.post("/v1/tasks", json={"task_id": task_id, **fields})

    def items(self, path, **query):
        """Of every page."""
        items = []
        while True:
            page = exactly(self.get(path, params=query).raise_for_status())
            items += page["items"]
            if page["next_cursor"] is None:
                return items
            query["cursor"] = page["next_cursor"]


def new_key(*flags):
    made = run_dueline("key", *flags)
    with Path("dueline.toml").open("a") as file:
        file.write(made.stdout)
    return made.stderr.split()[-1]


def start_gateway(stage, *flags):
    """Its server and its URL. It asks for a key only if `new_key` has made one."""
    flags += () if Path("dueline.toml").exists() else ("--no-keys",)
    gateway = stage.serve([*DUELINE, "gateway", "--port", 0, *stage.flags, *flags])
    stage.agents.append(gateway)
    port = re.search(r"port (\d+)", gateway.await_log("Listening").log)[1]
    return gateway, f"http://127.0.0.1:{port}"


def start_history(stage, *flags):
    history = stage.serve([*DUELINE, "history", *stage.flags, *flags])
    stage.agents.append(history)
    return history


class System:
    """An agent, history and a gateway. `flags` go to the last two."""

    def __init__(self, stage, *flags, agent_flags=(), gateway_flags=()):
        self._stage, self._flags = stage, flags
        self.agent = stage.init(2).start_agent("a", *agent_flags, wait=False)
        self.start_history()
        self.gateway, self.url = start_gateway(stage, *flags, *gateway_flags)
        self.agent.await_log("Running")

    def start_history(self):
        self.history = start_history(self._stage, *self._flags)

    def cli(self, *arguments):
        return self._stage.cli(*arguments, "--url", self.url, stdin="")
