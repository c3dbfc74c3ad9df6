"""Real Apache Kafka on loopback, with no Docker and no installed Java."""

from dueline_agents.local.broker import LocalBroker, free_port

__all__ = ["LocalBroker", "free_port"]
