"""Each command's module, its line in `dueline --help`, and the examples that end its own help."""

from typing import Final


class Listing:
    """A command's entry in the help."""

    def __init__(self, module: str, summary: str, *examples: str) -> None:
        self.module = module
        self.summary = summary
        self.examples = examples


SECTIONS: Final = {
    "Try it": {
        "demo": Listing("servers", "Watch a few tasks arrive, on a real broker.", "dueline demo"),
        "dev": Listing(
            "servers",
            "Run the whole system on this machine.",
            "dueline dev",
            "dueline dev tasks:app --reload",
            "dueline dev tasks:app --data-dir data --port 8000",
        ),
    },
    "Tasks": {
        "schedule": Listing(
            "tasks",
            "Schedule tasks, to run once or again and again.",
            """dueline schedule remind-7 --in 10m --payload '{"booking": 7}'""",
            "dueline schedule report --at 2030-01-31T09:00:00+01:00 --priority 5",
            "dueline schedule billing --cron '0 3 1 * *' --timezone Europe/Berlin",
            "dueline schedule ping --every 5m --webhook https://example.com/ping",
        ),
        "import": Listing(
            "importing",
            "Schedule tasks from a table, JSON Lines or a crontab.",
            "dueline import tasks.csv --timezone Europe/Berlin --dry-run",
            "dueline import tasks.csv --date-order dmy --ignore-column Notes",
            "crontab -l | dueline import - --format crontab --scripts-dir scripts --timezone UTC",
        ),
        "get": Listing("tasks", "Show tasks.", "dueline get remind-7", "dueline get remind-7 report --json"),
        "reschedule": Listing(
            "tasks",
            "Move tasks to another time.",
            "dueline reschedule remind-7 --in 1h",
            "dueline reschedule report --at 2030-02-01T09:00:00Z --priority 9",
        ),
        "cancel": Listing(
            "tasks",
            "Cancel tasks or schedules.",
            "dueline cancel remind-7",
            "dueline cancel export-7 --interrupt",
            "cat ids.txt | dueline cancel -",
            "dueline cancel --all --tag hotel=7",
        ),
        "retry": Listing(
            "tasks",
            "Run failed tasks again.",
            "dueline retry export-7",
            "dueline retry --all --handler charge --since 1d",
            "dueline list --state failed --json | dueline retry --from-json -",
        ),
    },
    "Schedules": {
        "pause": Listing("tasks", "Let schedules' times pass with no run.", "dueline pause billing"),
        "resume": Listing("tasks", "End schedules' pauses.", "dueline resume billing"),
        "trigger": Listing("tasks", "Give schedules one extra run, now.", "dueline trigger billing"),
        "cron": Listing(
            "cron",
            "Print the next times of a cron expression.",
            "dueline cron '30 2 * * MON-FRI' --timezone Europe/Berlin",
            "dueline cron @monthly --after 2030-01-01T00:00:00Z --count 12 --json",
        ),
    },
    "Watch": {
        "status": Listing(
            "cluster", "Show agents, workers, lag and queues.", "dueline status", "dueline status --json | jq .queues"
        ),
        "tail": Listing(
            "topics",
            "Print executions, events or rejected commands as they come.",
            "dueline tail --queue mail",
            "dueline tail rejected --from-beginning --json",
        ),
        "list": Listing(
            "lists",
            "List tasks from history.",
            "dueline list --state pending --state retry_wait --queue mail",
            "dueline list --prefix remind- --limit 20 --url http://localhost:8080",
        ),
        "handlers": Listing(
            "lists",
            "Show each handler's workers and figures.",
            "dueline handlers",
            "dueline handlers --json | jq .name",
        ),
        "executions": Listing(
            "lists",
            "List a task's attempts from history.",
            "dueline executions export-7",
            "dueline executions export-7 --limit 1 --json | jq -r .logs",
        ),
    },
    "Servers": {
        "scheduler": Listing(
            "servers",
            "Run a scheduler agent.",
            "dueline scheduler --state-dir /var/lib/dueline --brokers kafka:9092",
            "dueline scheduler --state-dir state --allow-topic 'orders.*'",
        ),
        "worker": Listing(
            "servers",
            "Run an app's Python handlers.",
            "dueline worker tasks:app",
            "dueline worker tasks:app --queue mail --processes 4 --max-memory 500",
        ),
        "runner": Listing(
            "servers",
            "Call webhooks and run scripts.",
            "dueline runner --allow-host billing.internal",
            "dueline runner --scripts-dir /etc/dueline/scripts",
        ),
        "relay": Listing(
            "servers",
            "Pass on commands that were stored in transactions.",
            "dueline relay --database sqlite:///bookings.db",
            "dueline relay --database postgresql://bookings@db/bookings",
        ),
        "history": Listing(
            "api",
            "Keep past tasks and attempts in a database.",
            "dueline history --database sqlite:///history.db",
            "dueline history --database postgresql://dueline@db/dueline",
        ),
        "gateway": Listing(
            "api",
            "Serve the HTTP API and the dashboard.",
            "dueline gateway --no-keys --database sqlite:///history.db",
            "dueline gateway --host 0.0.0.0 --processes 4 --config gateway.toml",
        ),
    },
    "Set up and operate": {
        "init": Listing(
            "topics",
            "Create or check the topics.",
            "dueline init --partitions 12 --queue mail",
            "dueline init --partitions 12 --print",
            "dueline init --check",
        ),
        "scale": Listing("cluster", "Add partitions.", "dueline scale --partitions 24"),
        "queue": Listing("tasks", "Pause or resume a queue.", "dueline queue pause mail", "dueline queue resume mail"),
        "key": Listing(
            "api",
            "Make a key for the gateway.",
            "dueline key --tenant acme >> dueline.toml",
            "dueline key --scope admin --json",
        ),
        "completion": Listing(
            "completion",
            "Print the script that lets a shell complete commands.",
            "dueline completion bash >> ~/.bashrc",
            "dueline completion zsh >> ~/.zshrc",
            "dueline completion fish >> ~/.config/fish/config.fish",
        ),
    },
}
LISTINGS: Final = {name: listing for listings in SECTIONS.values() for name, listing in listings.items()}
