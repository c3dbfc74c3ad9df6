"""The whole flow over TLS and SASL, with nothing but the topics and ACLs that `init --print` lists."""

import json
import re
import shlex
from collections import defaultdict
from contextlib import closing
from itertools import pairwise
from pathlib import Path

import pytest
import trustme
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    NewTopic,
    ResourcePatternType,
    ResourceType,
)
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key

from dueline import Client, ConfigError, Message
from dueline.settings import Settings, load_settings
from dueline_agents.admin.cluster import Cluster
from dueline_agents.history.store import History
from dueline_agents.local.broker import LocalBroker, free_port
from tests.support.processes import DUELINE, Server, eventually, run_dueline

ROLES = ["scheduler", "client", "consumer", "worker", "history", "gateway", "operator", "admin"]
PASSWORD = "open-sesame"
LOGIN_MODULE = "org.apache.kafka.common.security.plain.PlainLoginModule"
OAUTH_LOGIN = (
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
    'unsecuredLoginStringClaim_sub="broker";'
)


@pytest.fixture
def secured(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(issued.private_key_pem.bytes(), None)
    pkcs8 = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    Path("broker.pem").write_bytes(pkcs8 + issued.cert_chain_pems[0].bytes())
    port, inside, controller = free_port(), free_port(), free_port()
    users = " ".join(f'user_dueline-{role}="{PASSWORD}"' for role in ROLES)
    properties = {
        "listeners": f"SASL_SSL://127.0.0.1:{port},PLAINTEXT://127.0.0.1:{inside},CONTROLLER://127.0.0.1:{controller}",
        "controller.quorum.voters": f"1@127.0.0.1:{controller}",
        "listener.security.protocol.map": "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": str(tmp_path / "broker.pem"),
        "sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": OAUTH_LOGIN,
        "listener.name.sasl_ssl.plain.sasl.jaas.config": f"{LOGIN_MODULE} required {users};",
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:dueline-admin",
    }
    for role in ROLES:
        Path(f"{role}.toml").write_text(
            f'brokers = "127.0.0.1:{port}"\n[kafka]\nsecurity.protocol = "SASL_SSL"\nssl.ca.location = "ca.pem"\n'
            f'sasl.mechanism = "PLAIN"\nsasl.username = "dueline-{role}"\nsasl.password = "{PASSWORD}"\n'
        )
    # History signs in as differently as it can. Kafka and librdkafka both have unsecured JWTs built in.
    Path("history.toml").write_text(
        f'brokers = "SASL_SSL://127.0.0.1:{port}"\n[kafka]\nsecurity.protocol = "SASL_SSL"\n'
        f"ssl.ca.pem = {json.dumps(authority.cert_pem.bytes().decode())}\n"
        'ssl.endpoint.identification.algorithm = "none"\nsasl.mechanism = "OAUTHBEARER"\n'
        'enable.sasl.oauthbearer.unsecure.jwt = true\nsasl.oauthbearer.config = "principal=dueline-history"\n'
    )
    with LocalBroker(tmp_path / "kafka", port, properties):
        yield Cluster(load_settings("admin.toml")).admin


def carry_out(admin, script):
    """Does what Kafka's own tools would do with these lines."""
    for program, *words in filter(None, (shlex.split(line, comments=True) for line in script.splitlines())):
        flags = defaultdict(list)
        for flag, value in pairwise(words):
            flags[flag].append(value)
        if program == "kafka-topics.sh":
            config = dict(each.split("=") for each in flags["--config"])
            topic = NewTopic(
                *flags["--topic"], int(*flags["--partitions"]), int(*flags["--replication-factor"]), config=config
            )
            futures = admin.create_topics([topic])
        else:
            [kind] = {"--topic", "--group", "--transactional-id"} & flags.keys()
            resource = (ResourceType[kind[2:].upper().replace("-", "_")], *flags[kind])
            pattern = ResourcePatternType[flags["--resource-pattern-type"][0].upper()]
            futures = admin.create_acls(
                [binding(resource, pattern, *flags["--allow-principal"], each) for each in flags["--operation"]]
            )
        for future in futures.values():
            future.result()


def binding(resource, pattern, principal, operation, permission=AclPermissionType.ALLOW):
    return AclBinding(
        *resource, pattern, principal, "*", AclOperation[operation.upper().replace("CONFIGS", "_CONFIGS")], permission
    )


def test_the_whole_flow_with_least_privilege(secured, tmp_path, request, monkeypatch):
    def cli(role, *arguments, **options):
        return run_dueline(*arguments, "--config", f"{role}.toml", **options)

    def start_agent(name):
        agent = Server(
            [*DUELINE, "scheduler", "--config", "scheduler.toml", "--state-dir", name, "--allow-topic", "orders"],
            tmp_path / f"{name}.log",
        )
        request.addfinalizer(agent.kill)
        return agent.await_log("Running")

    carry_out(secured, cli("admin", "init", "--print", "--partitions", 2, "--replication-factor", 1).stdout)
    barred = binding(
        (ResourceType.TOPIC, "dueline.executions.barred"),
        ResourcePatternType.LITERAL,
        "User:dueline-scheduler",
        "Write",
        AclPermissionType.DENY,
    )
    secured.create_acls([barred])[barred].result()
    assert cli("operator", "init", "--check").returncode == 0

    monkeypatch.setenv("DUELINE_RESIZE_GRACE", "1ms")
    first = start_agent("first")
    with Client(config="client.toml", timeout=60) as client, Client(config="consumer.toml") as consumer:
        assert client.schedule("waits", queue="barred")
        assert client.schedule("moves", queue="mail", delay=3_600)
        assert client.schedule("moves").code == "already_exists"
        first.kill()
        second = start_agent("second")
        assert client.reschedule("moves", delay=0)
        assert next(consumer.executions("mailer", queue="mail")).task_id == "moves"
        second.await_log("do not let this agent write to dueline.executions.barred")
        worker = Server(
            [*DUELINE, "worker", "tests.support.handlers:app", "--config", "worker.toml"], tmp_path / "w.log"
        )
        request.addfinalizer(worker.kill)
        assert client.schedule("handled", handler="work", payload=0)
        assert client.wait("handled", timeout=60).state == "succeeded"
        assert client.get("waits").waiting_for == "topic"
        secured.create_topics([NewTopic("orders", 1, 1)])["orders"].result()
        assert client.schedule("message", target=Message("orders"))
        second.await_log("orders does not exist, or Kafka's ACLs hide it")
        assert client.get("message").waiting_for == "topic"
        grant = "--allow-principal User:dueline-scheduler --operation Write --operation DescribeConfigs"
        carry_out(secured, f"kafka-acls.sh {grant} --topic orders --resource-pattern-type literal")
        assert client.wait("message", timeout=60).state == "emitted"
        with pytest.raises(ConfigError, match=r"denies access to dueline\.commands"):
            consumer.cancel("waits")
    assert cli("operator", "scale", "--partitions", 3).returncode == 0
    [problem] = re.findall("^Problem: (?!no worker).*", cli("operator", "status").stderr, re.MULTILINE)
    assert "the queue barred cannot leave" in problem
    assert (
        json.loads(cli("operator", "tail", "rejected", "--from-beginning", "-n", 1, "--json").stdout)["task_id"]
        == "moves"
    )
    history = Server([*DUELINE, "history", "--config", "history.toml"], tmp_path / "history.log")
    request.addfinalizer(history.kill)
    with closing(History(Settings())) as kept:
        eventually(lambda: kept.attempts("default", "handled", None, 1).items, what=lambda: history.log)
    assert "denies access" in cli("client", "scheduler", "--state-dir", "third").stderr

    wrong = cli("client", "get", "a", env={"DUELINE_KAFKA_SASL_PASSWORD": "not-" + PASSWORD})
    assert (wrong.returncode, "could not sign in" in wrong.stderr) == (1, True)
    second.stop()
    assert PASSWORD not in wrong.stderr + first.log + second.log
