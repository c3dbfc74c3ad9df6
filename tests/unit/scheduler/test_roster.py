from dueline_agents.scheduler.placement.roster import Roster
from dueline_topics.presence import Presence

ME, OTHER = Presence("me", life="now"), Presence("other", life="theirs", serial=5, holds={3: 1})


def roster_after(*records):
    roster = Roster("me", "now")
    for presence, times_ms in records:
        for at_ms in times_ms:
            roster.hear(presence, at_ms)
    return roster


def test_an_agent_is_dead_once_this_one_has_shown_life_for_a_second_and_it_has_not():
    assert roster_after((ME, [0]), (OTHER, [100]), (ME, range(200, 1_001, 200))).alive() == [OTHER]
    roster = roster_after((ME, [0]), (OTHER, [100]), (ME, range(200, 1_201, 200)))
    assert (roster.alive(), roster.dead_holders(3), roster.dead_holders(0)) == ([], {"other"}, set())


def test_a_failover_is_from_a_partitions_last_holder_and_not_from_one_that_died_before():
    def silent_after(*presences):
        records = [(ME, [0]), *[(each, [100]) for each in presences], (ME, range(200, 1_201, 200))]
        return roster_after(*records).silent_last_holder(3)

    successor, gone = Presence("successor", holds={3: 2}), Presence("successor", serial=1, has_left=True)
    assert (silent_after(), silent_after(OTHER), silent_after(successor, OTHER)) == (None, "other", "successor")
    assert silent_after(OTHER, successor, gone) is None
    assert silent_after(OTHER, Presence("me", life="earlier", holds={3: 2})) is None


def test_a_pause_of_the_broker_or_of_this_agent_kills_nobody():
    assert roster_after((ME, [0]), (OTHER, [100]), (ME, [30_000] * 20 + [30_200])).alive() == [OTHER]


def test_an_agent_that_joins_waits_only_for_those_that_were_heard_of_lately():
    assert [roster_after((OTHER, [0]), (ME, [at_ms])).alive() for at_ms in (5_000, 20_000)] == [[OTHER], []]


def test_an_agent_that_joins_is_unsure_of_another_until_that_one_shows_life_or_is_dead():
    joining = [(OTHER, [0]), (ME, [100])]
    sequels = [(ME, [300]), (OTHER, [200]), (ME, range(300, 1_301, 200))]
    assert [roster_after(*joining, each).is_confirmed for each in sequels] == [False, True, True]


def test_the_beats_of_this_agents_earlier_life_count_for_nothing():
    roster = roster_after((OTHER, [0]), (Presence("me", life="earlier"), range(200, 5_000, 200)))
    assert (roster.alive(), roster.echoed_serial) == ([OTHER], None)


def test_a_record_that_was_overtaken_changes_nothing_but_a_new_life_does():
    late, reborn = Presence("other", life="theirs", serial=4), Presence("other", life="next", serial=1)
    assert [roster_after((OTHER, [0]), (each, [1])).alive() for each in (late, reborn)] == [[OTHER], [reborn]]


def test_an_agent_that_has_left_is_gone_at_once_and_needs_no_fence():
    roster = roster_after((OTHER, [0]), (Presence("other", life="theirs", serial=6, has_left=True), [1]))
    assert (roster.alive(), roster.dead_holders(3)) == ([], set())


def test_each_agent_is_given_as_long_as_it_asks_for():
    slow = Presence("slow", failover_after_ms=3_000)
    beats = [(ME, [0]), (OTHER, [100]), (slow, [100])]
    assert [roster_after(*beats, (ME, range(200, end, 200))).alive() for end in (2_001, 3_201)] == [[slow], []]


def test_a_twin_beats_by_turns_with_this_agent_and_an_earlier_life_does_not():
    same_name = Presence("me", life="other")
    assert roster_after(*[(each, [at_ms]) for at_ms in range(0, 1_000, 200) for each in (ME, same_name)]).has_twin
    assert not roster_after((same_name, range(20)), (ME, range(20, 40)), (same_name, range(40, 60))).has_twin
