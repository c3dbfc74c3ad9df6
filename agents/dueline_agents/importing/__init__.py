"""Tasks from a file. All of it is checked into a `Plan` on disk, and only a plan with no fault is sent."""

from dueline_agents.importing.dates import DATE_ORDERS
from dueline_agents.importing.entries import Options, Remark
from dueline_agents.importing.formats import FORMATS
from dueline_agents.importing.plan import Plan

__all__ = ["DATE_ORDERS", "FORMATS", "Options", "Plan", "Remark"]
