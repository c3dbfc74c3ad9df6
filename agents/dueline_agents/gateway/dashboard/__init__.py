"""The dashboard: pages that the gateway renders whole. Its one script only keeps them fresh and localises times."""

from dueline_agents.gateway.dashboard.site import Dashboard

__all__ = ["Dashboard"]
