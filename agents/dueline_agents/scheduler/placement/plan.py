"""Shares the partitions among the live agents: evenly, with few moves, and never to an agent that is not ready."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dueline_topics.presence import Presence, holders, standbys_wanted


@dataclass(frozen=True, slots=True)
class Placement:
    """Where one partition belongs. Agents are given by name."""

    runner: str
    """The agent to run it now, or if none is warm, the one to wait for."""
    copies: frozenset[str]
    """All the agents that should keep a store of it up to date."""


def place(agents: Sequence[Presence]) -> dict[int, Placement]:
    """Each partition's placement. If the agents follow it, and it is made anew from what they then say, it settles."""
    fit = sorted([each for each in agents if not each.is_cut_off] or agents, key=lambda each: each.agent)
    by_name, held = {each.agent: each for each in fit}, holders(agents)
    keepers = _keepers(fit, held, max(each.size for each in agents))
    homes = _balanced(fit, keepers)
    settled = {number: home for number, home in homes.items() if number in held and held[number].agent == home}
    chosen = _standbys(fit, settled, standbys_wanted(fit), len(homes))
    placements = {}
    for number, home in homes.items():
        keeper, copies = keepers[number], {home, keepers[number], *chosen.get(number, ())}
        ready = [name for name in (home, keeper) if by_name[name].is_warm_for(number)]
        runner = ready[0] if ready else held[number].agent if number in held else keeper
        # Until the new ones are ready, the standbys that there are must stay.
        if number not in settled or not all(by_name[name].is_warm_for(number) for name in copies):
            copies.update(each.agent for each in fit if number in each.warm)
        placements[number] = Placement(runner, frozenset({runner, *copies}))
    return placements


def _readiness(agent: Presence, number: int) -> int:
    return 2 if agent.is_warm_for(number) else number in agent.stored or number in agent.follows


def _keepers(fit: Sequence[Presence], held: Mapping[int, Presence], size: int) -> dict[int, str]:
    """For each partition, its holder if that is fit, and otherwise the agent that could run it soonest."""
    names = {each.agent for each in fit}
    keepers = {number: holder.agent for number, holder in held.items() if holder.agent in names and number < size}
    loads = Counter(keepers.values())
    for number in sorted(set(range(size)) - keepers.keys()):
        heir = max(fit, key=lambda each: (_readiness(each, number), -loads[each.agent]))
        keepers[number] = heir.agent
        loads[heir.agent] += 1
    return dict(sorted(keepers.items()))


def _balanced(fit: Sequence[Presence], keepers: Mapping[int, str]) -> dict[int, str]:
    """Each partition's home, where it belongs once no agent has two more than another."""
    homes, loads = dict(keepers), Counter(keepers.values())
    while homes:
        taker, most = min(fit, key=lambda each: loads[each.agent]), max(loads.values())
        if most <= loads[taker.agent] + 1:
            break
        spare = [number for number, home in homes.items() if loads[home] == most]
        number = max(spare, key=lambda each: _readiness(taker, each))
        loads[homes[number]] -= 1
        loads[taker.agent] += 1
        homes[number] = taker.agent
    return homes


def _standbys(fit: Sequence[Presence], homes: Mapping[int, str], count: int, size: int) -> dict[int, list[str]]:
    """Standbys stay where they are, up to an even share. One agent's partitions get different ones where they can."""
    chosen: dict[int, list[str]] = {number: [] for number in homes}
    loads, pairs = Counter[str](), Counter[tuple[str, str]]()
    share = -(-count * size // len(fit))

    def choose(number: int, among: Sequence[Presence]) -> None:
        home = homes[number]
        others = [each for each in among if each.agent != home and each.agent not in chosen[number]]
        others.sort(
            key=lambda each: (
                loads[each.agent] >= share,
                -_readiness(each, number),
                pairs[home, each.agent],
                loads[each.agent],
            )
        )
        for each in others[: count - len(chosen[number])]:
            chosen[number].append(each.agent)
            loads[each.agent] += 1
            pairs[home, each.agent] += 1

    for number in homes:
        choose(number, [each for each in fit if number in each.follows and loads[each.agent] < share])
    for number in homes:
        choose(number, fit)
    return chosen
