"""The scheduler agent: drives the core with Kafka and RocksDB."""

from dueline_agents.scheduler.agent import Agent

__all__ = ["Agent"]
