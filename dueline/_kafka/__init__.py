"""How dueline uses Kafka's client libraries. The servers share it, and it is not public."""

from dueline._kafka.clients import CONNECT_TIMEOUT_S, QUICK_START, KafkaClients, hasten_producer_id
from dueline._kafka.consuming import MembershipWatch, at_end, close_consumer, headers_of, take_messages
from dueline._kafka.failures import PRODUCER_FAILURES, denial, error_of, failure_of
from dueline._kafka.tail import TopicTail

__all__ = [
    "CONNECT_TIMEOUT_S",
    "PRODUCER_FAILURES",
    "QUICK_START",
    "KafkaClients",
    "MembershipWatch",
    "TopicTail",
    "at_end",
    "close_consumer",
    "denial",
    "error_of",
    "failure_of",
    "faust_settings",
    "hasten_producer_id",
    "headers_of",
    "take_messages",
    "tls",
]
