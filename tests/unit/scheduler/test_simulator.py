import json

import pytest

from tests.simulator.sabotage import CATCHING_SEEDS, SABOTAGES, first_catch, sabotaged
from tests.simulator.world import simulate

SEEDS = range(100)
KNOWN = json.loads(CATCHING_SEEDS.read_text())
ADVICE = (
    'a change can move the seeds that catch a rule; `make simulate ARGS="--sabotage --seeds 2000"` finds them again'
)


@pytest.mark.parametrize("first", SEEDS[::20])
def test_the_promises_hold(first):
    for seed in range(first, first + 20):
        if failure := simulate(seed):
            pytest.fail(failure.report, pytrace=False)


@pytest.mark.parametrize("rule", SABOTAGES)
def test_a_broken_rule_is_caught(rule):
    assert first_catch(rule, [KNOWN.get(rule, 0), *SEEDS]), ADVICE


def test_a_failure_repeats_from_its_seed_and_shows_a_short_history():
    seed, _ = first_catch("timers wait for a pull", [KNOWN["timers wait for a pull"], *SEEDS])
    with sabotaged("timers wait for a pull"):
        first, again = simulate(seed), simulate(seed)
    assert first == again
    assert f'ARGS="--seed {seed}"' in first.report
    assert "the topic grows" in first.report or "Layout(" in first.report or "Pull" in first.report
    assert len(first.report.splitlines()) < 50
