import re
from datetime import timedelta
from pathlib import Path

import pytest

from dueline import Client, ConfigError
from dueline._kafka.clients import KafkaClients
from dueline.settings import Settings, load_settings
from dueline_topics.durations import milliseconds, parse_duration
from tests.support import ROOT


def test_an_argument_beats_a_variable_which_beats_the_file(monkeypatch):
    Path("dueline.toml").write_text('brokers = ["a:1", "b:2"]\nnamespace = "file"\ntimeout = "1s"')
    monkeypatch.setenv("DUELINE_NAMESPACE", "variable")
    monkeypatch.setenv("DUELINE_TIMEOUT", "2s")
    monkeypatch.setenv("DUELINE_BROKERS", "")
    settings = Client(timeout=3).settings
    assert (settings.brokers, settings.namespace, settings.timeout.seconds) == ("a:1,b:2", "variable", 3)


def test_kafka_settings_merge_and_stay_out_of_the_repr(monkeypatch):
    text = '[kafka]\r\n"security.protocol" = "SASL_SSL"\r\nsasl.username = "me"\r\nsasl.password = "old"\r\n'
    Path("other.toml").write_text(text, encoding="utf-8-sig")
    monkeypatch.setenv("DUELINE_CONFIG", "other.toml")
    monkeypatch.setenv("DUELINE_KAFKA_SASL_PASSWORD", "secret")
    monkeypatch.setenv("DUELINE_KAFKA_PORT", "tcp://set-by-kubernetes")
    settings = load_settings()
    assert settings.kafka == {"security.protocol": "SASL_SSL", "sasl.username": "me", "sasl.password": "secret"}
    assert "secret" not in repr(settings)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"brokers = ", "not valid TOML"),
        (b'Broker = "x"', "unknown setting, Broker; did you mean brokers"),
        (b'"security.protocol" = "SSL"', r"go under \[kafka\]"),
        (b"kafka = 1", "must be a table"),
        (b'namespace = "a b"', "namespace in dueline.toml: 'a b' is not"),
        (b'keep_finished = "15"', "not a duration"),
        (b"failover_after = true", "give a number of seconds"),
        (b"failover_after = 1000", "at most 5m.*a bare number is in seconds"),
        (b'failover_after = "301s"', "at most 5m, since a dead agent's tasks wait so long$"),
        (b"timeout = 0", "more than zero"),
        (b"memory_mib = true", "not a whole number"),
        (b'create_topics = "maybe"', "neither true nor false"),
        ('namespace = "a"'.encode("utf-16"), "save it as UTF-8"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(text, cause):
    Path("dueline.toml").write_bytes(text)
    with pytest.raises(ConfigError, match=cause):
        load_settings()


def test_a_file_that_was_asked_for_must_exist():
    with pytest.raises(ConfigError, match=r"cannot read dueline\.toml"):
        load_settings("dueline.toml")


def test_a_wrong_kafka_setting_is_named():
    with pytest.raises(ConfigError, match=r"sasl\.pasword"):
        KafkaClients(load_settings(kafka={"sasl.pasword": "x"})).producer({})


@pytest.mark.parametrize(
    ("text", "total_ms"),
    [("500ms", 500), ("10s", 10_000), ("1.5M", 90_000), ("1h 30m", 5_400_000), ("7d", 604_800_000)],
)
def test_durations(text, total_ms):
    assert parse_duration(text) == timedelta(milliseconds=total_ms)


@pytest.mark.parametrize("text", ["", "10", "-1s", "1w", "s", "9" * 15 + "d"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


def test_a_duration_rounds_up_but_not_for_a_floats_error():
    assert [milliseconds(seconds) for seconds in (0.0001, 1.1, 2.007)] == [1, 1_100, 2_007]


def test_kafka_gets_longer_than_an_agent_unless_one_timeout_is_given_for_both(monkeypatch):
    assert Client().settings.store_timeout.seconds == 45
    assert Client(timeout=3).settings.store_timeout.seconds == 3
    monkeypatch.setenv("DUELINE_STORE_TIMEOUT", "1m")
    assert Client(timeout=3).settings.store_timeout.seconds == 60


def service_variables(service):
    """What Kubernetes sets for a Service of that name, and Docker for a link."""
    url = "tcp://10.0.0.7:9100"
    variables = {
        "SERVICE_HOST": "10.0.0.7",
        "SERVICE_PORT": "9100",
        "SERVICE_PORT_HTTP_METRICS": "9100",
        "PORT": url,
        "PORT_9100_TCP": url,
        "PORT_9100_TCP_PROTO": "tcp",
        "PORT_9100_TCP_PORT": "9100",
        "PORT_53_UDP_ADDR": "::1",
        "NAME": f"/shop/{service}",
        "ENV_LANG": "C\n",
        "PORT_9100_TCP_START": url,
    }
    return {f"{service.upper().replace('-', '_')}_{name}": value for name, value in variables.items()}


@pytest.mark.parametrize(
    "suffix", ["", "-metrics", "-database", "-kafka", "-kafka-ssl", "-kafka-sasl-scram", "-kafka-security"]
)
def test_the_variables_of_a_service_are_no_settings(suffix, monkeypatch):
    for name, value in service_variables(f"dueline{suffix}").items():
        monkeypatch.setenv(name, value)
    assert Client().settings == Settings()


def test_settings_that_look_like_a_services_variables_still_count(monkeypatch):
    Path("dueline.toml").write_text("metrics_port = 7")
    monkeypatch.setenv("DUELINE_KAFKA_SASL_KERBEROS_SERVICE_NAME", "kafka")
    monkeypatch.setenv("DUELINE_METRICS_PORT", "udp://[fd00::7]:9100")
    assert (load_settings().metrics_port, load_settings().kafka) == (7, {"sasl.kerberos.service.name": "kafka"})
    for wrong in ("http://10.0.0.7:9100", "tcp://", "91OO"):
        monkeypatch.setenv("DUELINE_METRICS_PORT", wrong)
        with pytest.raises(ConfigError, match=r"DUELINE_METRICS_PORT: .* is not a port"):
            load_settings()


def test_the_image_keeps_its_health_checks_beside_a_service_for_them(monkeypatch):
    for name, value in re.findall(r"(DUELINE_\w+)=(\S+)", (ROOT / "Dockerfile").read_text()):
        monkeypatch.setenv(name, value)
    in_image = load_settings()
    monkeypatch.setenv("DUELINE_METRICS_PORT", "tcp://10.0.0.7:80")
    assert load_settings() == in_image
    monkeypatch.setenv("DUELINE_METRICS_PORT", "")
    assert load_settings().metrics_port is None
