from collections import Counter
from random import Random

import pytest
from msgspec.structs import replace

from dueline_agents.scheduler.placement import place
from dueline_topics.presence import Presence, holders, without_standby


class Fleet:
    """Agents that follow their placement, one small step at a time and in any order."""

    def __init__(self, size, standbys, seed=0):
        self.agents, self.size, self.standbys = {}, size, standbys
        self.moves = self.restores = 0
        self.chance, self._term = Random(seed), 0

    def join(self, *names):
        self.agents |= {name: Presence(name, size=self.size, standbys=self.standbys) for name in names}
        return self

    def settle(self, check=lambda: None):
        self.moves = self.restores = 0
        for _ in range(200):
            before, is_hasty = dict(self.agents), self.chance.random() < 0.5
            for name in self.chance.sample(sorted(self.agents), len(self.agents)):
                self._step(self.agents[name], is_hasty)
                check()
            if self.agents == before and is_hasty:
                return self
        raise AssertionError(f"it never settles: {self.agents}")

    def shares(self):
        return sorted(len(each.holds) for each in self.agents.values())

    def _step(self, agent, is_hasty):
        placements = place(list(self.agents.values()))
        taken = holders(each for each in self.agents.values() if each is not agent)
        holds = {}
        for number in (number for number, each in placements.items() if each.runner == agent.agent):
            if number in agent.holds:
                holds[number] = agent.holds[number]
            elif number in agent.warm and number not in taken:
                self._term, self.moves = self._term + 1, self.moves + 1
                holds[number] = self._term
        follows = [number for number, each in placements.items() if agent.agent in each.copies and number not in holds]
        warm = [
            n for n in follows if n in agent.warm or (n in agent.follows and (is_hasty or self.chance.random() < 0.3))
        ]
        self.restores += len(set(follows) - set(agent.stored))
        stored = sorted({*agent.stored, *follows})
        self.agents[agent.agent] = replace(agent, holds=holds, follows=follows, warm=warm, stored=stored)


@pytest.mark.parametrize("seed", range(60))
def test_whoever_comes_and_goes_it_settles_with_even_shares_and_the_standbys_that_were_asked_for(seed):
    chance = Random(seed)
    fleet = Fleet(chance.choice((1, 2, 4, 7, 16)), chance.choice((0, 1, 1, 2)), seed).join("first")
    for change in range(8):
        if len(fleet.agents) > 1 and chance.random() < 0.4:
            del fleet.agents[chance.choice(sorted(fleet.agents))]
        else:
            fleet.join(*(f"{chance.random()}-{change}" for _ in range(chance.randint(1, 2))))
        shares = fleet.settle().shares()
        assert (sum(shares), shares[-1] - shares[0] <= 1) == (fleet.size, True)
        standbys = Counter(number for each in fleet.agents.values() for number in each.warm)
        assert {standbys[number] for number in range(fleet.size)} == {min(fleet.standbys, len(fleet.agents) - 1)}


@pytest.mark.parametrize("seed", range(20))
def test_no_partition_ever_waits_for_a_restore_as_agents_join_and_die_one_at_a_time(seed):
    def check():
        for number, placement in place(list(fleet.agents.values())).items():
            assert fleet.agents[placement.runner].is_warm_for(number)

    fleet = Fleet(12, 1, seed).join("a", "b").settle()
    for name in "cde":
        fleet.join(name).settle(check)
    for name in "adb":
        del fleet.agents[name]
        fleet.settle(check)


def test_an_agent_that_joins_moves_only_its_own_share():
    fleet = Fleet(12, 1).join("a", "b", "c").settle()
    assert (fleet.join("d").settle().moves, fleet.shares()) == (3, [3] * 4)


def test_an_agent_that_comes_back_is_given_partitions_that_it_has_stores_of():
    fleet = Fleet(12, 1).join("a", "b", "c", "d").settle()
    stored = fleet.agents.pop("b").stored
    fleet.settle().agents["b"] = Presence("b", size=12, stored=stored)
    assert set(fleet.settle().agents["b"].holds) <= set(stored)


def test_an_agent_that_is_cut_off_from_a_broker_runs_nothing_unless_all_are():
    fleet = Fleet(4, 1).join("a", "b").settle()
    for name, shares in (("a", [0, 4]), ("b", [2, 2])):
        fleet.agents[name] = replace(fleet.agents[name], is_cut_off=True)
        assert fleet.settle().shares() == shares


def test_of_two_holders_the_later_keeps_the_partition():
    agents = [Presence("a", size=1, holds={0: 9}), Presence("b", size=1, holds={0: 5})]
    assert place(agents)[0].runner == "a"


def test_a_standby_is_missed_only_where_there_could_be_one():
    holder, other = Presence("a", holds={0: 1, 1: 1}), Presence("b", follows=[0, 1], warm=[1])
    assert (without_standby([holder]), without_standby([holder, other])) == ([], [0])
    assert without_standby([replace(each, standbys=0) for each in (holder, other)]) == []
    assert without_standby([holder, replace(other, is_cut_off=True)]) == [0, 1]


def test_agents_that_disagree_on_standbys_go_by_the_highest():
    fleet = Fleet(6, standbys=0).join("a", "b").settle()
    fleet.standbys = 2
    assert sum(len(each.warm) for each in fleet.join("c").settle().agents.values()) == 12
