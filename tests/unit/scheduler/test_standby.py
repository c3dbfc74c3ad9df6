from dataclasses import replace
from types import SimpleNamespace

from dueline.core import Budget, Checkpoint
from dueline.core.state import CHECKPOINT, encode
from dueline.core.state.table import MemoryTable
from dueline_agents.scheduler.ports import FetchedRows
from dueline_agents.scheduler.recovery import Standby
from dueline_agents.scheduler.recovery.survey import Log, Survey


class Store(MemoryTable):
    def close(self):
        pass


def test_a_takeover_is_surveyed_again_if_its_last_owner_has_committed_since():
    """By the old survey, the checkpoint would lie past the commands' end, and commands would be applied twice."""
    clock = SimpleNamespace(monotonic_ms=int, wall_ms=int)
    disk = SimpleNamespace(open=lambda _: Store(), remove=lambda _: None)
    old = Survey(0, Log("changelog", 0, 2), Log("commands", 0, 10), 1, 86_400_000)
    standby = Standby(0, old, SimpleNamespace(clock=clock, disk=disk), Budget(), "refuse")
    standby.takeover = old
    standby.apply(FetchedRows(0, {CHECKPOINT: encode(Checkpoint("commands", 15))}, rows_end=3, end=4))
    standby.approach_takeover()
    assert (standby.takeover, standby.checkpoint) == (None, None)

    standby.takeover = replace(old, changelog=Log("changelog", 0, 4), commands=Log("commands", 0, 15))
    standby.approach_takeover()
    assert standby.checkpoint.next_offset == 15
