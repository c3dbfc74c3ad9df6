"""The kinds of fault. Each is a `with`: the harm lasts while it is open, and is mended as it ends."""

import contextlib
import shutil
from collections.abc import Callable
from typing import NamedTuple

from tests.chaos.members import Member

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


KINDS = {
    "kill-broker": _to_a_broker(Member.killed),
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
