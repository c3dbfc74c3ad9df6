"""The `dueline` command."""

import traceback
from typing import Any

import click

from dueline import DuelineError, InvalidCommand
from dueline.core import NewerFormat
from dueline_agents.cli import api, cluster, cron, lists, servers, tasks, topics

_EXTRAS_OF_COMMANDS = {name: name for name in ("scheduler", "runner", "history", "gateway")} | dict.fromkeys(
    ("dev", "demo"), "local"
)
_EXTRAS_OF_MODULES = {"psycopg": "postgresql", "cassandra": "cassandra"}


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """An ordinary mistake gets a message and an exit status, never a traceback."""
        try:
            return super().invoke(ctx)
        except InvalidCommand as error:
            raise click.UsageError(str(error)) from None
        except (DuelineError, NewerFormat) as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click ends quietly.
        except OSError as error:
            raise click.ClickException(str(error)) from None
        except ModuleNotFoundError as error:
            extra = _EXTRAS_OF_MODULES.get(error.name or "") or _EXTRAS_OF_COMMANDS.get(ctx.invoked_subcommand or "")
            if extra is None or any(each.name == "load_app" for each in traceback.extract_tb(error.__traceback__)):
                raise
            raise click.ClickException(
                f"this command needs {error.name}; install dueline with its `{extra}` extra, "
                f"as in: pip install '.[{extra}]'"
            ) from None


@click.group(
    "dueline",
    cls=_Commands,
    commands=[
        *servers.COMMANDS,
        *api.COMMANDS,
        *lists.COMMANDS,
        *tasks.COMMANDS,
        *cron.COMMANDS,
        *topics.COMMANDS,
        *cluster.COMMANDS,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="dueline")
def main() -> None:
    """A distributed task scheduler on Kafka. To see it work, run `dueline demo`."""
