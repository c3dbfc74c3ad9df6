"""A record that its producer has stored twice is applied once."""

import pytest

from dueline.core.state import SERIALS, end_of
from dueline.core.state.table import MemoryTable
from dueline_topics.messages import Layout, new_serials
from tests.support.core_tester import HOUR, MINUTE, CoreTester, T

PRODUCER = b"0123456789abcdef"


def send(core, serial, kind="schedule", task_id="a", at=T, **fields):
    serial = serial if isinstance(serial, bytes) else b"%b:%d" % (PRODUCER, serial)
    core.append({"type": kind, "task_id": task_id, "reply_to": "me", **fields}, at, serial=serial)
    return core.run()


def pages(core):
    return core.table.scan(SERIALS, end_of(SERIALS), 10**6)


def test_a_copy_of_a_schedule_makes_no_second_task_once_the_first_has_ended():
    core = CoreTester()
    send(core, 7)
    assert core.tick(T).ids == ["a"]
    core.restart(MemoryTable())
    copy = send(core, 7, at=T + HOUR)
    assert (copy.copies, copy.replies, copy.rejections, core.tick(T + HOUR).ids) == (1, [], [], [])
    assert send(core, 8, at=T + HOUR).ids == ["a"]


def test_a_copy_of_a_trigger_adds_no_run():
    core = CoreTester()
    send(core, 0, every_ms=HOUR, start_at=T + HOUR)
    assert [len(send(core, 1, "trigger").ids + core.tick(T).ids) for _ in range(2)] == [1, 0]


def test_a_copy_of_a_cancel_spares_a_later_task_in_the_same_cycle():
    core = CoreTester()
    for number, kind in ((0, "schedule"), (1, "cancel"), (2, "schedule"), (1, "cancel")):
        core.append({"type": kind, "task_id": "a"}, serial=b"%b:%d" % (PRODUCER, number))
    assert [each["type"] for each in core.run().events] == ["scheduled", "canceled", "scheduled"]


def test_a_record_that_was_overtaken_or_is_another_producers_is_no_copy():
    core, serials = CoreTester(), [5_000, 1_024, 1_023, 0, 1, 10**18 - 1, next(new_serials()), next(new_serials())]
    assert [send(core, each, "get").copies for each in serials * 2] == [0] * len(serials) + [1] * len(serials)


@pytest.mark.parametrize("serial", [b"", b"7", b"app:7", PRODUCER + b":-1", PRODUCER + b":" + b"9" * 5_000, b"\xff:1"])
def test_a_header_that_is_no_serial_is_ignored(serial):
    core = CoreTester()
    assert ([len(send(core, serial, "get").replies) for _ in range(2)], pages(core)) == ([1, 1], [])


def test_a_copy_of_a_misplaced_command_is_not_forwarded():
    core = CoreTester(number=1, layout=Layout(2, 2))
    assert [len(send(core, 0).messages) for _ in range(2)] == [1, 0]


def test_pages_are_forgotten_as_fast_as_they_come_and_all_in_the_end():
    core, most = CoreTester(), 0
    for at in range(T, T + 4 * HOUR, 10 * MINUTE):
        for _ in range(300):
            core.append({"type": "tick"}, at, serial=next(new_serials()))
        core.run()
        most = max(most, len(pages(core)))
    assert 6 * 300 < most <= 14 * 300
    for at in range(T + 5 * HOUR, T + 6 * HOUR, 30_000):
        core.tick(at)
    assert pages(core) == []
