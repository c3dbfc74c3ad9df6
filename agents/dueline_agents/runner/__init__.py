"""The runner: an ordinary worker whose work is webhooks and scripts."""

from dueline_agents.runner.addresses import LOOPBACK
from dueline_agents.runner.work import workers_of_runner

__all__ = ["LOOPBACK", "workers_of_runner"]
