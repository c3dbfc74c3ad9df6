"""Where the user's Maven settings say that Maven Central is."""

import os
import re
from pathlib import Path
from urllib.parse import quote, urlsplit
from xml.etree import ElementTree

from jgo.constants import MAVEN_CENTRAL_URL

from dueline.errors import ConfigError


def repository_url() -> str:
    """`DUELINE_MAVEN_URL`, a mirror from `~/.m2/settings.xml` with its server's login, or Central itself."""
    file = Path.home() / ".m2" / "settings.xml"
    url = os.environ.get("DUELINE_MAVEN_URL") or (file.exists() and _mirror(file)) or MAVEN_CENTRAL_URL
    return url.rstrip("/")


def without_login(url: str) -> str:
    return re.sub(r"//[^/]*@", "//", url)


def _mirror(file: Path) -> str | None:
    try:
        settings = ElementTree.parse(file)
    except (ElementTree.ParseError, OSError) as error:
        raise ConfigError(f"cannot read {file}: {error}") from None
    mirrors = settings.findall("{*}mirrors/{*}mirror")
    # As in Maven, a mirror of exactly `central` beats one that matches by a pattern.
    mirrors.sort(key=lambda mirror: _text(mirror, "mirrorOf") != "central")
    for mirror in mirrors:
        patterns = {pattern.strip() for pattern in _text(mirror, "mirrorOf").split(",")}
        if patterns & {"central", "*", "external:*"} and "!central" not in patterns:
            servers = settings.iterfind("{*}servers/{*}server")
            server = next((each for each in servers if _text(each, "id") == _text(mirror, "id")), None)
            return _with_login(_text(mirror, "url"), server)
    return None


def _with_login(url: str, server: ElementTree.Element | None) -> str:
    if server is None or not _text(server, "username"):
        return url
    login = ":".join(quote(_text(server, name), safe="") for name in ("username", "password"))
    parts = urlsplit(url)
    return parts._replace(netloc=f"{login}@{parts.netloc}").geturl()


def _text(parent: ElementTree.Element, name: str) -> str:
    text = parent.findtext(f"{{*}}{name}", "").strip()
    return re.sub(r"\$\{env\.(\w+)\}", lambda match: os.environ.get(match[1], ""), text)
