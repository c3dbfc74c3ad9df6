"""Which agent runs each partition, and which stand by for it.

Every agent works that out for itself, from what all of them announce. No promise rests on their agreeing: of two that
run one partition, only one can commit. See `publisher.py`.
"""

from dueline_agents.scheduler.placement.membership import Membership
from dueline_agents.scheduler.placement.plan import Placement, place

__all__ = ["Membership", "Placement", "place"]
