"""A crontab's command as a script for the runner."""

import os
import re
import shlex
from collections.abc import Mapping
from hashlib import blake2b
from pathlib import Path
from typing import Final

from dueline_agents.importing.entries import Script
from dueline_topics.limits import KIB

SCRIPT_BYTES_MAX: Final = 64 * KIB

# A crontab's variables may be secrets, and cron lets only its owner read them.
_MODE: Final = 0o700
_PERCENT: Final = re.compile(r"\\.|%")
_SETTINGS_OF_CRON: Final = ("CRON_TZ", "MAILTO", "MAILFROM")


def script_for(command: str, variables: Mapping[str, str], user: str | None) -> Script:
    """It runs the command as cron would. Its name has a digest of its content, so equal names are equal scripts."""
    # The first % ends the command. The rest is its input, with a line for each further one.
    spelled = _PERCENT.sub(lambda match: {"%": "\n", "\\%": "%"}.get(match[0], match[0]), command)
    program, _, stdin = spelled.partition("\n")
    if not program.strip():
        raise ValueError("there is no command before the %; write \\% for a percent sign")
    shell = variables.get("SHELL") or "/bin/sh"
    lines = ["#!/bin/sh", "# Written by `dueline import`, from a line of a crontab."]
    lines.append('export LOGNAME="$(id -un 2>/dev/null)"')
    if user:
        lines.append(f'[ "$LOGNAME" = {user} ] || {{ echo "this script must run as {user}" >&2; exit 1; }}')
    lines.append('export USER="$LOGNAME"')
    exported = {name: value for name, value in variables.items() if name not in _SETTINGS_OF_CRON} | {"SHELL": shell}
    lines += [f"export {name}={shlex.quote(value)}" for name, value in exported.items()]
    lines.append('cd "${HOME:-/}" || exit')
    # The runner feeds the payload on standard input, where cron gives nothing.
    run = f'"$SHELL" -c {shlex.quote(program)}'
    text = shlex.quote(stdin.removesuffix("\n"))
    lines.append(f"printf '%s\\n' {text} | {run}" if stdin else f"exec {run} </dev/null")
    content = "".join(f"{line}\n" for line in lines).encode()
    if len(content) > SCRIPT_BYTES_MAX:
        raise ValueError(
            f"the command and its variables have {len(content):,} bytes; the limit is {SCRIPT_BYTES_MAX:,}"
        )
    return Script(name_for(command, content), content)


def name_for(command: str, identity: bytes) -> str:
    """The program's name, for people, and a digest. No argument is in it, since one may be a secret."""
    program = re.sub(r"^(?:cd\s+\S+\s*(?:&&|;)\s*)?[({\s]*", "", command).split(maxsplit=1)[:1]
    name = "-".join(re.findall(r"\w+", "".join(program).partition("=")[0].rpartition("/")[2], re.ASCII))
    return f"{name[:40] or 'job'}-{blake2b(identity, digest_size=6).hexdigest()}"


def check_place(folder: Path, script: Script) -> None:
    """Raises a `ValueError` if something else has the script's name."""
    path = folder / script.name
    if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == script.content):
        raise ValueError(f"{path} exists with other content; move it away, or name another --scripts-dir")


def write_script(folder: Path, script: Script) -> None:
    """It never writes over a file. Call it only for a script whose place has been checked."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / script.name
    if not path.exists():
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, _MODE)) as file:
            file.write(script.content)
    elif not os.access(path, os.X_OK):
        path.chmod(path.stat().st_mode | _MODE)
