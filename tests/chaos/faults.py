"""The kinds of fault. Each is a `with`: the harm lasts while it is open, and is mended as it ends."""

import contextlib
import itertools
import shutil
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tests.chaos.members import Member
from tests.chaos.network import both_ways

ADD_PARTITIONS = "add-partitions"


class Kind(NamedTuple):
    victims: str
    """No two faults with the same kind of victim overlap."""
    impair: Callable
    """Takes the installation and a number: which victim, or how many partitions."""


def _to_a_broker(impair):
    @contextlib.contextmanager
    def fault(installation, number):
        with impair(installation.brokers.members[number - 1]):
            yield
        installation.brokers.await_health()

    return Kind("broker", fault)


@contextlib.contextmanager
def _kill_broker(installation, number):
    """Were it back before the controller has dropped it, Kafka could tear a transaction: see docs/availability.md."""
    with installation.brokers.members[number - 1].killed():
        yield
        installation.brokers.await_absence(number)
    installation.brokers.await_health()


def _to_an_agent(impair):
    return Kind("agent", lambda installation, number: impair(installation.agents[number - 1]))


def _to_a_worker(impair):
    return Kind("worker", lambda installation, number: impair(installation.workers[number - 1]))


@contextlib.contextmanager
def _delete_state(installation, number):
    agent = installation.agents[number - 1]
    with agent.killed():
        shutil.rmtree(installation.state_dir(agent.name))
        yield


@contextlib.contextmanager
def _add_partitions(installation, count):
    installation.brokers.grow(installation.settings.names.commands, count)
    yield


def _to_links(victims, ways, **harm):
    """`ways` takes the victim's host and the brokers'. The broker that comes first changes with each such fault."""
    turns = itertools.count()

    def fault(installation, number):
        victim = {"agent": installation.agents, "worker": installation.workers}[victims][number - 1]
        brokers = deque(member.host for member in installation.brokers.members)
        brokers.rotate(next(turns))
        return installation.network.impaired(ways(victim.host, list(brokers)), **harm)

    return Kind(victims, fault)


@contextlib.contextmanager
def _isolate_broker(installation, number):
    """The load, which runs on the router, still reaches it."""
    with installation.network.impaired(
        both_ways(installation.brokers.members[number - 1].host, installation.hosts()), 1
    ):
        yield
    installation.brokers.await_health()


NETWORK_KINDS = {
    "cut-agent-from-one-broker": _to_links("agent", lambda host, brokers: both_ways(host, brokers[:1]), loss=1),
    "cut-worker-from-one-broker": _to_links("worker", lambda host, brokers: both_ways(host, brokers[:1]), loss=1),
    "drop-agents-packets": _to_links("agent", lambda host, brokers: [(host, each) for each in brokers], loss=1),
    "drop-packets-to-agent": _to_links("agent", lambda host, brokers: [(each, host) for each in brokers], loss=0.3),
    "delay-agent": _to_links("agent", both_ways, delay_s=0.1),
    "delay-worker": _to_links("worker", both_ways, delay_s=0.1),
    "isolate-broker": Kind("broker", _isolate_broker),
}
KINDS = NETWORK_KINDS | {
    "kill-broker": Kind("broker", _kill_broker),
    "freeze-broker": _to_a_broker(Member.frozen),
    "restart-broker": _to_a_broker(Member.stopped),
    "kill-agent": _to_an_agent(Member.killed),
    "freeze-agent": _to_an_agent(Member.frozen),
    "restart-agent": _to_an_agent(Member.stopped),
    "delete-state": Kind("agent", _delete_state),
    "kill-worker": _to_a_worker(Member.killed),
    "freeze-worker": _to_a_worker(Member.frozen),
    "restart-worker": _to_a_worker(Member.stopped),
    ADD_PARTITIONS: Kind("topic", _add_partitions),
}
