"""An agent's state folder: its identity, and a store for each partition that it runs or stands by for."""

import logging
import uuid
from pathlib import Path
from typing import Annotated, Final

from msgspec import DecodeError, Meta, Struct, json

from dueline.core import NewerFormat
from dueline.errors import ConfigError
from dueline.settings import Settings
from dueline_agents.runtime.locks import lock_folder

FORMAT: Final = 2

log = logging.getLogger("dueline.scheduler")


class _Versioned(Struct):
    """What `agent.json` has in every format."""

    format: int


class _Identity(_Versioned):
    """The content of `agent.json`."""

    agent_id: Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]


class StateFolder:
    """The folder of one agent, which one process holds at a time. It keeps the agent's id across restarts."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self._namespace = settings.namespace
        self._identity_file = path / "agent.json"
        self._lock = lock_folder(path, f"another agent is using {path}; give each its own --state-dir")
        try:
            self._identify()
        except OSError as error:
            raise ConfigError(f"cannot use {path} as the state folder: {error.strerror}") from None

    def store_path(self, partition: int) -> Path:
        return self.path / f"{self._namespace}-{partition}"

    def stored(self) -> list[int]:
        """The partitions that it has a store of."""
        endings = (each.name.removeprefix(f"{self._namespace}-") for each in self.path.glob(f"{self._namespace}-*"))
        return sorted(int(each) for each in endings if each.isdecimal())

    def close(self) -> None:
        self._lock.close()

    def identify_as(self, agent_id: str | None) -> None:
        """With None it makes up a new id."""
        self.agent_id = agent_id or uuid.uuid4().hex[:12]
        draft = self._identity_file.with_suffix(".new")
        draft.write_bytes(json.encode(_Identity(FORMAT, self.agent_id)))
        draft.replace(self._identity_file)

    def _identify(self) -> None:
        """A folder of format 1 needs no more than the new number: its rows are upgraded as they are read."""
        agent_id = None
        if self._identity_file.exists():
            try:
                text = self._identity_file.read_bytes()
                if (found := json.decode(text, type=_Versioned).format) > FORMAT:
                    raise NewerFormat(f"the state folder {self.path}", found, FORMAT)
                self.agent_id = agent_id = json.decode(text, type=_Identity).agent_id
                if found == FORMAT:
                    return
            except (DecodeError, UnicodeDecodeError):
                log.warning("%s is corrupt, so this agent takes a new id", self._identity_file)
        self.identify_as(agent_id)
