import pytest

from dueline import Fail, InvalidCommand, Retry


@pytest.fixture
def runs():
    return []


@pytest.fixture
def during():
    """What happens during the next runs, one function for each."""
    return []


@pytest.fixture
def ask(app, harness, runs, during):
    began = harness.now

    @app.handler(retry=Retry(initial=100, jitter_ratio=0))
    def reindex(version):
        runs.append(((harness.now - began).total_seconds(), version))
        if during:
            during.pop(0)()

    return lambda version, **options: reindex.schedule(
        version, task_id="index", on_conflict="debounce", delay=5, **options
    )


def test_a_burst_makes_one_run_with_the_last_payload(harness, ask, runs):
    for version in range(10):
        assert ask(version)
        harness.advance(1)
    harness.advance(600)
    assert runs == [(14, 9)]


def test_endless_requests_do_not_starve_it(harness, ask, runs):
    for version in range(50):
        ask(version, max_delay=20)
        harness.advance(1)
    harness.advance(600)
    assert runs == [(20, 19), (40, 39), (54, 49)]


@pytest.mark.parametrize("fails", [False, True])
def test_requests_during_a_run_make_exactly_one_more(harness, ask, runs, during, fails):
    def ask_twice():
        assert (ask(2).state, ask(3).state) == ("pending", "pending")
        assert harness.client.get("index").rerun_at == harness.now_ms() + 5_000
        if fails:
            raise Fail("no")

    during.append(ask_twice)
    ask(1)
    harness.advance(600)
    assert runs == [(5, 1), (10, 3)]


def test_the_further_run_takes_the_place_of_a_retry_and_its_followers(app, harness, ask, runs, during):
    during.append(lambda: (ask(2), 1 / 0))
    ask(1)
    app.handler("then")(lambda: runs.append("then")).schedule(after=["index"])
    harness.advance(600)
    assert runs == [(5, 1), (10, 2), "then"]


def test_a_debounce_needs_an_id(app):
    with pytest.raises(InvalidCommand, match="needs the `task_id`"):
        app.handler("work")(lambda: None).command(on_conflict="debounce")


@pytest.mark.parametrize("interrupt", [False, True])
def test_a_cancel_drops_the_further_run(harness, ask, runs, during, interrupt):
    replies = []
    during.append(lambda: replies.extend([ask(2), harness.client.cancel("index", interrupt=interrupt)]))
    ask(1)
    harness.advance(600)
    assert (runs, replies[1].code) == ([(5, 1)], None if interrupt else "already_running")


def test_a_repeated_idempotency_key_changes_nothing(harness, ask, runs, during):
    during.append(lambda: ask(1, idempotency_key="k"))
    ask(1, idempotency_key="k")
    harness.advance(3)
    assert ask(1, idempotency_key="k").repeated
    harness.advance(600)
    assert runs == [(5, 1)]


def test_a_follower_waits_for_the_run_that_absorbs_its_task(app, harness, ask, runs):
    ask(1)
    app.handler("then")(lambda run: runs.append(list(run.results))).schedule(after=["index"])
    ask(2)
    harness.advance(600)
    assert runs == [(5, 2), ["index"]]


def test_schedules_are_not_debounced(harness):
    with pytest.raises(InvalidCommand, match="only for a task that runs once"):
        harness.client.schedule("a", every=5, on_conflict="debounce")
    with pytest.raises(InvalidCommand, match="`max_delay_ms` needs `on_conflict`"):
        harness.client.schedule("a", max_delay=5)
    harness.client.schedule("a", every=5)
    assert harness.client.schedule("a", on_conflict="debounce").code == "already_exists"
