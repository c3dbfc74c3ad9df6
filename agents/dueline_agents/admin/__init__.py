"""What an operator does to a namespace: create and check its topics, see its status, and add partitions."""

from dueline_agents.admin.cluster import Cluster
from dueline_agents.admin.history_pulse import history_silent_ms, keep_pulse
from dueline_agents.admin.overview import Inspector, Overview, Resize, totals_by_queue
from dueline_agents.admin.presences import live_agents
from dueline_agents.admin.provisioning import provision
from dueline_agents.admin.status import NO_AGENT, PartitionStatus, Status, read_partitions, read_status
from dueline_agents.admin.tail import follow

__all__ = [
    "NO_AGENT",
    "Cluster",
    "Inspector",
    "Overview",
    "PartitionStatus",
    "Resize",
    "Status",
    "concerns",
    "follow",
    "history_silent_ms",
    "keep_pulse",
    "live_agents",
    "provision",
    "provisioning",
    "read_partitions",
    "read_status",
    "scaling",
    "totals_by_queue",
]
