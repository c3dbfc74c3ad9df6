import asyncio
import json
import logging
import traceback

import pytest
import sqlalchemy

from dueline._telemetry.causes import analyse
from dueline.worker.failure_log import FailureLog
from dueline.worker.report import Report
from dueline_topics import HandlerTarget
from dueline_topics.messages import NO_PAYLOAD, Grant


def traceback_of(function):
    with pytest.raises(Exception) as raised:  # noqa: PT011
        function()
    return "".join(traceback.format_exception(raised.value))


def several_lines():
    raise ValueError("the card was declined\n  File a complaint\nor call the bank")


def query():
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        connection.exec_driver_sql("SELECT * FROM absent")


def parse():
    json.loads("{")


def chained():
    try:
        parse()
    except ValueError as error:
        raise KeyError("order") from error


def in_groups():
    async def charge():
        raise TimeoutError("no answer")

    async def nested(inner):
        async with asyncio.TaskGroup() as group:
            group.create_task(inner)

    asyncio.run(nested(nested(charge())))


@pytest.mark.parametrize(
    ("function", "line", "place"),
    [
        (several_lines, "ValueError: the card was declined", "several_lines"),
        (query, "sqlalchemy.exc.OperationalError: (sqlite3.OperationalError) no such table: absent", "query"),
        (chained, "KeyError: 'order'", "chained"),
        (in_groups, "TimeoutError: no answer", "charge"),
    ],
)
def test_a_tracebacks_cause_is_its_errors_type_and_message_and_the_apps_own_function(function, line, place):
    assert analyse(traceback_of(function)) == (line, line.partition(":")[0], f"{place} in test_causes.py")


@pytest.mark.parametrize(
    ("error", "line", "kind"),
    [
        ("the receiver answered 502: <html>\n<h1>Bad</h1>\n</html>", *["the receiver answered 502"] * 2),
        ('the receiver answered 409: {"a": 1}', 'the receiver answered 409: {"a": 1}', "the receiver answered 409"),
        ("the script exited with status 2:\nwait\nno disk", "the script exited with status 2: no disk", None),
        ("order 17 of 'Ada' isn't ready", "order 17 of 'Ada' isn't ready", "order … of … isn't ready"),
        (None, "", ""),
    ],
)
def test_any_other_errors_kind_leaves_out_what_is_particular_to_one_task(error, line, kind):
    assert analyse(error) == (line, line.partition(":")[0] if kind is None else kind, "")


def test_a_repeated_traceback_is_logged_once_in_ten_minutes_and_counted(caplog):
    log, report = FailureLog(), Report("failed", traceback_of(several_lines))
    grant = Grant(
        "t", "default", "r", 0, HandlerTarget("pay"), 1, None, 1_000, 1, "token", False, False, None, NO_PAYLOAD
    )
    with caplog.at_level(logging.INFO):
        for now_s in (0, 1, 599, 600):
            log.add(grant, report, now_s, was_stopped=False)
    assert ["Traceback" in each for each in caplog.messages] == [True, False, False, True]
    assert "ValueError: the card was declined (repeat 2 of the last traceback" in caplog.messages[2]
