"""What is made of the Kafka client's failures."""

import queue
import threading
from unittest.mock import Mock

import pytest
from confluent_kafka import OFFSET_END, KafkaError, KafkaException, TopicPartition

from dueline import ConfigError, Unreachable
from dueline._kafka import hasten_producer_id
from dueline._kafka.consuming import at_end
from dueline._kafka.failures import failure_of


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        (KafkaError._TIMED_OUT, Unreachable),
        (KafkaError.NOT_LEADER_FOR_PARTITION, Unreachable),
        (KafkaError.COORDINATOR_LOAD_IN_PROGRESS, Unreachable),
        (KafkaError.TOPIC_AUTHORIZATION_FAILED, ConfigError),
        (KafkaError.POLICY_VIOLATION, ConfigError),
    ],
)
def test_only_a_failure_that_will_not_pass_is_put_down_to_a_setting(code, kind):
    assert type(failure_of(KafkaException(KafkaError(code)), "a topic")) is kind


def test_a_partition_whose_end_was_not_answered_is_asked_for_alone():
    consumer = Mock()
    consumer.offsets_for_times.return_value = [TopicPartition("t", 0, 7), TopicPartition("t", 1, OFFSET_END)]
    consumer.get_watermark_offsets.return_value = (0, 9)
    assert [each.offset for each in at_end(consumer, "t", range(2))] == [7, 9]
    consumer.get_watermark_offsets.side_effect = KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
    with pytest.raises(Unreachable):
        at_end(consumer, "t", range(2))


@pytest.mark.parametrize(
    ("code", "kind"), [(KafkaError._TIMED_OUT, Unreachable), (KafkaError.TOPIC_AUTHORIZATION_FAILED, ConfigError)]
)
def test_a_failure_to_find_the_ends_names_the_topic(code, kind):
    consumer = Mock(**{"offsets_for_times.side_effect": KafkaException(KafkaError(code))})
    with pytest.raises(kind, match="the topic replies"):
        at_end(consumer, "replies", range(2))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_hastening_a_producers_id_neither_waits_nor_fails():
    asking, release = queue.SimpleQueue(), threading.Event()

    def hang(*_):
        asking.put(threading.current_thread())
        release.wait(60)
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

    hasten_producer_id(Mock(list_topics=hang), "commands")
    thread = asking.get(timeout=60)
    assert thread is not threading.current_thread()
    release.set()
    thread.join()
