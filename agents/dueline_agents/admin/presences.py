"""Which agents are alive, as an onlooker can tell from the topic of presences."""

import contextlib
from collections import Counter
from collections.abc import Generator
from typing import Final

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from dueline._kafka import CONNECT_TIMEOUT_S, QUICK_START, KafkaClients, denial, failure_of
from dueline.settings import Settings
from dueline_topics.presence import LONG_GONE_MS, TAIL_RECORDS, Presence, parse_presence

# An agent counts as dead once another has shown life so many times, and it has not.
_BEATS_MISSED: Final = 8
_SILENCE_S: Final = 4.0


def live_agents(settings: Settings) -> list[Presence]:
    """Those that show life while it listens. That takes one beat, unless an agent has died lately."""
    awaited: dict[str, int] = {}
    heard: dict[str, Presence] = {}
    beats = Counter[str]()
    with contextlib.closing(_listen(settings)) as records:
        for message in iter(lambda: next(records, None), None):
            if presence := parse_presence(message.value()):
                awaited[presence.agent] = 0 if presence.has_left else message.timestamp()[1]
        newest_ms = max(awaited.values(), default=0)
        awaited = {name: at_ms for name, at_ms in awaited.items() if at_ms and at_ms > newest_ms - LONG_GONE_MS}
        for message in (each for each in records if each is not None) if awaited else ():
            if presence := parse_presence(message.value()):
                heard[presence.agent] = presence
                beats[presence.agent] += 1
                if awaited.keys() <= heard.keys() or beats[presence.agent] >= _BEATS_MISSED:
                    break
    return [each for _, each in sorted(heard.items()) if not each.has_left]


def _listen(settings: Settings) -> Generator[Message | None, None, None]:
    """The topic's last records, then None, then new ones until there is a long silence."""
    topic = settings.names.agents
    config = {"auto.offset.reset": "earliest", "enable.partition.eof": True}
    with contextlib.closing(KafkaClients(settings).consumer(config, QUICK_START)) as reader:
        try:
            start, end = reader.get_watermark_offsets(TopicPartition(topic, 0), CONNECT_TIMEOUT_S)
        except KafkaException as failure:
            raise failure_of(failure, f"the topic {topic}") from None
        reader.assign([TopicPartition(topic, 0, max(start, end - TAIL_RECORDS))])
        while (message := reader.poll(_SILENCE_S)) is not None:
            if (error := message.error()) is None:
                yield message
            elif error.code() == KafkaError._PARTITION_EOF:
                yield None
            elif denied := denial(error, f"the topic {topic}"):
                raise denied
