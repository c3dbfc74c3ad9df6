"""The keys that a gateway accepts. They follow the settings' file, so that none needs a restart."""

import logging
import time
from typing import Final

from dueline import ConfigError
from dueline.settings import Settings, load_settings
from dueline_agents.gateway.config import Key, digest_of, keys_of

_LOOK_S: Final = 1.0

log = logging.getLogger("dueline.gateway")


class Keys:
    """Whether keys are asked for is fixed at the start, so revoking the last one lets nobody in."""

    def __init__(self, settings: Settings) -> None:
        """Raises `ConfigError`."""
        self._by_digest = keys_of(settings)
        self.are_required: Final = bool(self._by_digest)
        self._file = settings.file if self.are_required else None
        self._look_at_s = 0.0
        self._seen: tuple[int, ...] | None = None

    def find(self, key: str) -> Key | None:
        if self._file is not None and time.monotonic() >= self._look_at_s:
            self._look_at_s = time.monotonic() + _LOOK_S
            self._follow_file()
        return self._by_digest.get(digest_of(key.strip()))

    def _follow_file(self) -> None:
        """A file that cannot be read may be in the middle of an edit, so the keys stay as they were."""
        assert self._file is not None
        seen = self._seen
        try:
            self._seen = ()
            state = self._file.stat()
            self._seen = (state.st_ino, state.st_mtime_ns, state.st_size)
            if self._seen != seen and (keys := keys_of(load_settings(self._file))) != self._by_digest:
                self._by_digest = keys
                log.info("The keys have changed, and there are now %d", len(keys))
        except (OSError, ConfigError) as error:
            if self._seen != seen:
                log.error("The keys stay as they were, and none is revoked: %s", error)
