import contextlib
from types import SimpleNamespace

from dueline.settings import Settings
from dueline_agents.scheduler.recovery import UnusedStores
from dueline_agents.scheduler.storage import Memory, RocksDisk, StateFolder

HOUR_MS = 3_600_000


def test_a_store_is_deleted_after_an_hour_unused_unless_it_may_be_the_last_copy(tmp_path):
    with contextlib.closing(StateFolder(tmp_path / "state", Settings(namespace="shop"))) as folder:
        disk, clock = RocksDisk(folder, Memory(8).store_options), SimpleNamespace(monotonic_ms=lambda: now_ms)
        for number in range(4):
            disk.open(number).close()
        (others := folder.path / "shop-2-0").mkdir()
        now_ms = 0
        stores = UnusedStores(disk, clock)
        for now_ms, in_use, left in [  # noqa: B007
            (HOUR_MS, {0, 1}, [0, 1, 2, 3]),
            (HOUR_MS + 1, {0}, [0, 1, 3]),
            (2 * HOUR_MS + 1, {0}, [0, 3]),
        ]:
            stores.step(in_use, held={0, 1, 2})
            assert disk.stored() == stores.stored() == left
        assert others.exists()
