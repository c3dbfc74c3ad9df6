"""Talks to the scheduler over Kafka."""

from dueline.client.clients import AsyncClient, Client

__all__ = ["AsyncClient", "Client"]
