"""How an agent gets ready for a partition: it follows the changelog as a standby, and takes over from there."""

from dueline_agents.scheduler.recovery.position import ChangelogPosition
from dueline_agents.scheduler.recovery.standby import Standby
from dueline_agents.scheduler.recovery.standbys import Standbys
from dueline_agents.scheduler.recovery.unused_stores import UnusedStores

__all__ = ["ChangelogPosition", "Standby", "Standbys", "UnusedStores"]
