"""Puts the Kafka client's failures into dueline's errors and words."""

from typing import Final

from confluent_kafka import KafkaError, KafkaException

from dueline.errors import ConfigError, DuelineError, Unreachable

_DENIED: Final = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
# What brokers answer while a role moves between them. Only a transaction's errors are ever marked `retriable`.
_PASSING: Final = {
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_CONTROLLER,
    KafkaError.REQUEST_TIMED_OUT,
}

# If a delivery callback runs after a fatal error, confluent-kafka raises a SystemError that the error caused.
PRODUCER_FAILURES: Final = (KafkaException, SystemError)


def error_of(failure: BaseException) -> KafkaError:
    while not isinstance(failure, KafkaException):
        if failure.__cause__ is None:
            raise failure
        failure = failure.__cause__
    error: KafkaError = failure.args[0]
    return error


def denial(error: KafkaError, resource: str) -> ConfigError | None:
    """The error to raise if Kafka's ACLs or its rules for groups are the cause."""
    if error.code() == KafkaError.INVALID_SESSION_TIMEOUT:
        return ConfigError(
            f"Kafka refuses the session timeout for {resource}; under [kafka], set session.timeout.ms "
            "between the brokers' group.min.session.timeout.ms and group.max.session.timeout.ms"
        )
    if error.code() not in _DENIED:
        return None
    return ConfigError(f"Kafka denies access to {resource}; `dueline init --print` lists the ACLs to grant")


def failure_of(failure: KafkaException, resource: str) -> DuelineError:
    """The error to raise when a request about that resource has failed."""
    error = error_of(failure)
    # librdkafka's own codes are negative: no broker had a say.
    kind = Unreachable if error.code() < 0 or error.code() in _PASSING or error.retriable() else ConfigError
    return denial(error, resource) or kind(f"a request for {resource} failed: {error.str()}")
