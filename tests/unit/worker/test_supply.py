"""The credit that a worker gives, and what it does with the grants."""

from unittest.mock import Mock

import pytest
from confluent_kafka import KafkaError

from dueline.worker.leasing import Supply
from dueline.worker.leasing.credit import CreditPlan
from dueline_topics import Finish, Reply, Start
from dueline_topics.limits import KIB, MIB
from dueline_topics.messages import LEFT, Backlog, CreditLost, Grants
from tests.unit.worker.fakes import Wire, grant


def shares(room, backlogs, *, stalled_before_s=0, by_priority=True):
    plan = CreditPlan(["q"])
    plan.cover(len(backlogs))
    for number, backlog in enumerate(backlogs):
        plan.on_grants(number, Grants("q", 0, [], backlog), 0, 0)
    plan.share(room, MIB, stalled_before_s, by_priority=by_priority)
    return plan, [plan.give(number, 0)[0].room for number in range(len(backlogs))]


def test_with_no_backlog_every_partition_has_some_credit():
    assert (shares(16, [None] * 4)[1], shares(1, [None] * 4)[1]) == ([4] * 4, [1] * 4)


def test_the_room_goes_to_the_partitions_that_have_a_backlog():
    assert shares(16, [None, Backlog(), None, Backlog()])[1] == [0, 8, 0, 8]


def test_priority_holds_across_partitions_within_a_tenant():
    assert shares(4, [Backlog("a", 0), Backlog("a", 5), Backlog("b", -1)])[1] == [0, 2, 2]


def test_a_partition_that_does_not_spend_its_credit_holds_up_no_other():
    plan, rooms = shares(2, [Backlog(), Backlog()])
    plan.on_grants(1, Grants("q", 0, [grant("a")], Backlog()), 0, 5)
    plan.share(2, MIB, 4, by_priority=True)
    assert (rooms, plan.give(1, 5)[0].room) == ([1, 1], 2)


def supplied(*grants):
    wire = Wire()
    supply = Supply(wire.outbox, ["default"], Mock())
    supply.on_records([(0, Grants("default", 0, [*grants]))])
    return wire, supply


def offers(count):
    return (grant(str(number), is_offer=True) for number in range(count))


def won(start, **fields):
    return (0, [Reply(start.command_id, True, **fields)])


def test_no_more_offers_are_started_than_there_are_free_slots():
    wire, supply = supplied(*offers(9))
    assert supply.take(2, 0, 0) == supply.take(2, 0, 0) == ([], [])
    assert [(type(each), each.task_id) for each in wire.commands()] == [(Start, "0"), (Start, "1")]


def test_a_start_is_never_given_up_and_its_lease_counts_from_the_grant():
    wire, supply = supplied(*offers(1))
    supply.take(1, 0, 0)
    [start] = wire.commands()
    supply.tend(1, 39)
    wire.now_s = 40
    supply.on_records([won(start, waited_ms=39_000)])
    _, [lease] = supply.take(1, 0, 40)
    assert (lease.granted_at_s, wire.commands()) == (39, [])


@pytest.mark.parametrize("is_suspect", [False, True])
def test_a_run_that_was_won_and_given_back_keeps_its_slot_from_offers_until_kafka_has_that(is_suspect):
    wire, supply = supplied(grant("a", is_offer=True, is_suspect=is_suspect), grant("b", is_offer=True))
    supply.take(1, 1, 0)
    [start] = wire.commands()
    wire.now_s = 20
    supply.on_records([won(start)])
    for delivery in (KafkaError(KafkaError._MSG_TIMED_OUT), None):
        assert supply.take(1, 1, 20) == supply.take(1, 1, 20) == ([], [])
        assert [(type(each), each.task_id) for each in wire.commands()] == [(Finish, "a")]
        wire.deliveries[-1](delivery)
    supply.take(1, 1, 20)
    assert [(type(each), each.task_id) for each in wire.commands()] == [(Start, "b")]


def test_runs_that_find_no_slot_soon_are_given_back():
    wire, supply = supplied(grant("a"), grant("b"))
    supply.take(1, 0, 0)
    supply.tend(0, 0.2)
    assert [(each.task_id, each.outcome) for each in wire.commands()] == [("b", "released")]


def test_a_grant_that_comes_with_half_its_lease_gone_is_given_back():
    wire, supply = supplied(grant("a"))
    assert supply.take(1, 0, 15) == ([], [])
    assert [each.outcome for each in wire.commands()] == ["released"]


def test_a_suspect_is_started_only_for_a_process_of_its_own():
    wire, supply = supplied(grant("a", is_offer=True, is_suspect=True))
    supply.take(9, 0, 0)
    assert wire.commands() == []
    supply.take(9, 1, 0)
    supply.on_records([won(*wire.commands())])
    assert [len(each) for each in supply.take(9, 1, 0)] == [1, 0]


def test_a_worker_that_holds_its_fill_of_bytes_gives_no_credit():
    rooms = []
    for count in (60, 64):
        wire, supply = supplied(*(grant(str(number), payload=bytes(256 * KIB)) for number in range(count)))
        supply.send_updates(1_000, 0)
        rooms.append(wire.updates[-1].credits[0].room)
    assert rooms == [940, 0]


def test_credit_is_repeated_for_a_new_owner_and_otherwise_seldom():
    wire, supply = supplied()
    for now_s in (0, 1):
        supply.send_updates(4, now_s)
    assert len(wire.updates) == 1
    supply.on_records([(0, CreditLost())])
    supply.send_updates(4, 2)
    assert [update.credits[0].room for update in wire.updates] == [4, 4]


def test_a_worker_that_leaves_waits_for_the_last_grants_and_gives_them_back():
    wire, supply = supplied()
    supply.leave(0)
    assert not supply.is_settled(0)
    supply.on_records([(0, Grants("default", 0, [grant("late")])), (0, [Reply(LEFT, True)])])
    supply.tend(1, 0)
    assert (supply.is_settled(0), [each.outcome for each in wire.commands()]) == (True, ["released"])


def test_a_worker_that_leaves_gives_back_what_it_has_asked_for_and_not_heard_of():
    wire, supply = supplied(*offers(1))
    supply.take(1, 0, 0)
    supply.leave(0)
    supply.tend(1, 0)
    start, finish = wire.commands()
    assert (finish.outcome, finish.lease_token, supply.is_settled(2)) == ("released", start.lease_token, True)
