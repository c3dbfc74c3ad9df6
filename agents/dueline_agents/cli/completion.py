"""`dueline completion`."""

import click
from click.shell_completion import get_completion_class

from dueline_agents.cli.options import with_settings


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@with_settings
def completion(settings: object, shell: str) -> None:
    """Print the script that lets a shell complete commands, flags and their choices.

    The script asks dueline each time, so it need not be saved again after an upgrade.
    """
    completer = get_completion_class(shell)
    assert completer is not None
    root = click.get_current_context().find_root().command
    click.echo(completer(root, {}, "dueline", "_DUELINE_COMPLETE").source())


COMMANDS = (completion,)
