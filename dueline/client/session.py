"""One process's connection: a producer of commands and a reader of replies, each served by a thread."""

import contextlib
import itertools
import logging
import math
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Final

from confluent_kafka import KafkaError, KafkaException, Producer
from msgspec import DecodeError, json

from dueline._kafka import PRODUCER_FAILURES, QUICK_START, KafkaClients, TopicTail, error_of, hasten_producer_id
from dueline.client.call import Call, acknowledgement, new_future
from dueline.errors import NoAnswer, NotStored, OutcomeUnknown, Unreachable
from dueline.settings import Settings
from dueline_topics import Command, Reply
from dueline_topics.messages import SERIAL, TRACEPARENT, Envelope, Private, new_serials

Sendable = Command | Private

_POLL_S: Final = 0.05
_LINGER_S: Final = 5.0
_decode_replies: Final = json.Decoder(list[Reply]).decode

log = logging.getLogger("dueline.client")


class Session:
    """A client's connection to Kafka, which sends commands and matches their replies.

    It connects once, in the background. Once `is_over` it stays so, and its `successor` takes over.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._reply_to = uuid.uuid4().hex
        self._connected: Future[None] = new_future()
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._calls: dict[int, Call] = {}
        self._users: set[object] = set()
        self._numbers = itertools.count()
        self._serials = new_serials()
        self._producer: Producer | None = None
        self._retired_s: float | None = None
        self._successor: Session | None = None
        self._thread = threading.Thread(target=self._run, name="dueline-replies", daemon=True)

    @property
    def is_over(self) -> bool:
        """Also after a call has timed out, since a Kafka client can lose its brokers for good."""
        return self._closing.is_set() or self._retired_s is not None

    @property
    def successor(self) -> "Session":
        """The same one for every thread that asks."""
        with self._lock:
            self._successor = self._successor or Session(self._settings)
            return self._successor

    def connect(self) -> Future[None]:
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        return self._connected

    def send(
        self,
        commands: Sequence[Sendable],
        *,
        wait: bool,
        traceparent: bytes | None = None,
        partition: int | None = None,
        ends_at_s: float = math.inf,
    ) -> Future[list[Reply]]:
        """Call it once connected. It overwrites the commands' `reply_to` and `command_id` if `wait` is set."""
        call = Call(
            list(map(acknowledgement, commands)),
            wait=wait,
            store_timeout_s=self._settings.store_timeout.total_seconds(),
            timeout_s=self._settings.timeout.total_seconds(),
            ends_at_s=ends_at_s,
        )
        with self._lock:
            if (producer := self._producer) is None:
                call.abandon(NotStored("the client's connection was closed"))
                return call.future
            number = next(self._numbers)
            self._calls[number] = call
        call.future.add_done_callback(partial(self._finish, number))

        def on_delivery(error: KafkaError | None, _message: object = None) -> None:
            with self._lock:
                call.on_delivery(error)

        topic = self._settings.names.commands
        headers: dict[str, str | bytes | None] = {TRACEPARENT: traceparent} if traceparent else {}
        for index, command in enumerate(commands):
            if wait and isinstance(command, Envelope):
                command.reply_to, command.command_id = self._reply_to, f"{number}.{index}"
            # Without a task to go by, a command goes to the given partition, or else to the first.
            task_id = getattr(command, "task_id", None)
            key, where = (task_id.encode(), -1) if task_id else (None, partition or 0)
            headers[SERIAL] = next(self._serials)  # Even an idempotent producer may store a record twice.
            try:
                producer.produce(topic, json.encode(command), key, where, on_delivery, headers=headers)
            except BufferError:
                on_delivery(KafkaError(KafkaError._QUEUE_FULL))
            except KafkaException as failure:
                on_delivery(error_of(failure))
        return call.future

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """For many calls that must share a producer to keep their order. Until it ends, this does not close itself."""
        self._users.add(user := object())
        try:
            yield
        finally:
            self._users.remove(user)

    def close(self) -> None:
        """Calls that are under way end with the error that fits what is known of them."""
        self._closing.set()
        if self._thread.ident is not None and self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        replies = None
        try:
            clients = KafkaClients(self._settings)
            timeout_ms = int(self._settings.store_timeout.total_seconds() * 1000)
            producer = clients.producer(
                {"enable.idempotence": True, "message.timeout.ms": min(max(timeout_ms, 100), 2**31 - 1)}, QUICK_START
            )
            replies = TopicTail(clients, self._settings.names.replies)
            clients.partition_count(producer, self._settings.names.commands)
            hasten_producer_id(producer, self._settings.names.commands)
            count = clients.partition_count(replies.consumer, self._settings.names.replies)
            self._outlast_failover(partial(replies.start, count))
            self._producer = producer
            threading.Thread(target=self._report, args=[producer], name="dueline-sent", daemon=True).start()
            self._connected.set_result(None)
            self._read_replies(replies)
        except Exception as error:
            self._closing.set()
            if not self._connected.done():
                self._connected.set_exception(error)
            else:
                log.exception("The reader of replies failed; the next call connects again")
        finally:
            with self._lock:
                self._closing.set()
                self._producer = None
                for call in list(self._calls.values()):
                    call.give_up()
            if replies is not None:
                replies.close()

    def _outlast_failover(self, step: Callable[[], None]) -> None:
        """Some broker has answered, so a partition whose leader does not will soon have another."""
        deadline_s = time.monotonic() + self._settings.store_timeout.total_seconds()
        while True:
            try:
                return step()
            except Unreachable:
                if time.monotonic() >= deadline_s or self._closing.wait(_POLL_S):
                    raise

    def _read_replies(self, replies: TopicTail) -> None:
        key = self._reply_to.encode()
        checked_s = time.monotonic()
        while not self._closing.is_set():
            message = replies.poll(_POLL_S)
            if message is not None and message.error() is None and message.key() == key:
                self._deliver(message.value() or b"")
            if (now_s := time.monotonic()) >= checked_s + _POLL_S:
                checked_s = now_s
                self._expire(now_s)

    def _expire(self, now_s: float) -> None:
        """A session that is over lingers for a while, for the calls that still use it."""
        with self._lock:
            for call in list(self._calls.values()):
                call.expire(now_s)
            if self._retired_s is not None and not (self._calls or self._users) and now_s > self._retired_s + _LINGER_S:
                self._closing.set()

    def _finish(self, number: int, future: Future[list[Reply]]) -> None:
        del self._calls[number]
        if isinstance(future.exception(), NoAnswer | OutcomeUnknown):
            self._retired_s = time.monotonic()  # It takes no new callers, and closes once its calls have ended.

    def _deliver(self, value: bytes) -> None:
        try:
            replies = _decode_replies(value)
        except DecodeError as error:
            log.warning("Skipped a record on %s that holds no replies: %s", self._settings.names.replies, error)
            return
        with self._lock:
            for reply in replies:
                number, _, index = (reply.command_id or "").partition(".")
                if call := self._calls.get(int(number)):
                    call.on_reply(int(index), reply)

    def _report(self, producer: Producer) -> None:
        try:
            while not self._closing.is_set():
                producer.poll(_POLL_S)
        except PRODUCER_FAILURES as failure:
            log.warning("The producer failed, and the next call connects again: %s", error_of(failure).str())
            self._closing.set()
        producer.purge()
