import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.pages import PAGES, examples
from tests.support.processes import DUELINE


def steps(language, text):
    """Each program to run, with the lines that it should print."""
    if language == "python":
        return [([sys.executable, "-c", text], re.findall(r"\S  # (.*)", text))]
    blocks = [block.splitlines() for block in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
    return [(["sh", "-c", command], printed) for command, *printed in blocks]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if examples(page, "python", "console")], ids=lambda page: page.name
)
def test_the_examples_print_what_the_page_says(stage, page, monkeypatch):
    stage.init().start_agent()
    brokers, namespace = stage.settings.brokers, stage.settings.namespace
    monkeypatch.setenv("DUELINE_BROKERS", brokers)
    monkeypatch.setenv("DUELINE_NAMESPACE", namespace)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for language, text in examples(page, "python", "console"):
        text = re.sub(r'"dueline(?=[".])', f'"{namespace}', text.replace("localhost:9092", brokers))
        if text.startswith("# tasks.py"):
            Path("tasks.py").write_text(text)
            stage.serve([*DUELINE, "worker", "tasks:app"])
        for command, printed in steps(language, text):
            ended = subprocess.run(command, capture_output=True, text=True, timeout=90)
            expected = "".join(re.escape(line).replace("…", ".*") + "\n" for line in printed)
            assert ended.returncode == 0, ended.stderr
            assert re.fullmatch(expected, ended.stdout), f"{command[-1]}\nprinted:\n{ended.stdout}"
