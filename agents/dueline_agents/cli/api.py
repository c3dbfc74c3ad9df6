"""The commands for history and the HTTP API. They import what they need late, because it is optional."""

import click
from msgspec import json

from dueline import ConfigError
from dueline._processes.signals import stop_on_signals
from dueline._telemetry.logs import log_to_stderr
from dueline.settings import Settings
from dueline_agents.cli.options import NAME, all_of, json_option, log_option, monitoring_options, with_settings
from dueline_agents.cli.output import print_json
from dueline_agents.gateway.config import digest_of, keys_of, new_key
from dueline_topics.names import DEFAULT_TENANT

_databases = all_of(
    click.option("--database", metavar="URL", help="sqlite:///FILE or postgresql://…  [default: NAMESPACE-history.db]"),
    click.option("--attempts-database", metavar="URL", help="cassandra://…, to keep attempts and logs there."),
)


@click.command()
@_databases
@click.option("--rebuild", is_flag=True, help="Read the topics again from their start, as after restoring a backup.")
@monitoring_options
@with_settings
def history(settings: Settings, rebuild: bool) -> None:
    """Keep tasks, runs, attempts and refused commands in a database."""
    from dueline_agents.history.agent import keep_history
    from dueline_agents.runtime.monitoring import monitored

    with monitored(settings) as stop:
        keep_history(settings, stop, rebuild=rebuild)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any other than loopback needs keys.")
@click.option("--port", type=click.IntRange(0, 65535), default=8080, show_default=True)
@click.option("--no-keys", is_flag=True, help="Ask for no key, so that anyone on this machine is an admin.")
@_databases
@click.option("--redis", metavar="URL", help="redis://…, to share rate limits with other gateways.")
@click.option("--root-path", metavar="PATH", help="Where a proxy serves it, such as /ops/dueline.")
@click.option("--processes", type=click.IntRange(1, 256), default=1, show_default=True)
@log_option
@with_settings
def gateway(settings: Settings, host: str, port: int, no_keys: bool, processes: int) -> None:
    """Serve the HTTP API and the dashboard. Its page /docs lists the routes."""
    from dueline_agents.gateway import server

    has_keys = bool(keys_of(settings))
    if has_keys and no_keys:
        raise ConfigError("--no-keys is given, but the settings' file has keys; leave out one or the other")
    if not (has_keys or no_keys):
        raise ConfigError(
            "the gateway has no keys. Make one with `dueline key >> dueline.toml`, "
            "or give --no-keys to let anyone on this machine in, only on loopback"
        )
    log_to_stderr(settings)
    with stop_on_signals() as stop, server.listen(settings, host, port) as listener:
        if processes == 1:
            server.serve(settings, listener, stop)
        else:
            server.serve_in_processes(settings, listener, processes, stop)


@click.command()
@click.option("--tenant", type=NAME, default=DEFAULT_TENANT, show_default=True)
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(["read", "write", "admin"]),
    multiple=True,
    default=["read", "write"],
    show_default=True,
    help="May be repeated.",
)
@click.option("--rate", type=click.IntRange(1), default=1_000, show_default=True, help="Commands and reads a second.")
@json_option
@with_settings
def key(settings: Settings, tenant: str, scopes: tuple[str, ...], rate: int, as_json: bool) -> None:
    """Make a key for the gateway, and print its entry for dueline.toml.

    The key itself goes to standard error, so that the entry can be appended to the file. With --json, one object
    has both.
    """
    secret = new_key()
    entry = {"sha256": digest_of(secret), "tenant": tenant, "scopes": sorted(set(scopes)), "rate_per_second": rate}
    if as_json:
        print_json({"key": secret, **entry})
        return
    click.echo(f"The key, which is shown only now: {secret}", err=True)
    click.echo("\n[[gateway.keys]]")
    for name, value in entry.items():
        click.echo(f"{name} = {json.format(json.encode(value), indent=0).decode()}")


COMMANDS = (history, gateway, key)
