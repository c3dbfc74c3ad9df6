"""The rules again, by brute force and with no dueline code, for the real thing to be compared with."""

from collections import defaultdict


class Model:
    """One partition under the manual clock. It never forgets a task or an idempotency key."""

    def __init__(self):
        self.now = 0
        self.tasks = {}
        self.receipts = {}

    def apply(self, command):
        """The reply's code, "ok", or for a `get` the task's state, priority and time."""
        name = (command.get("tenant", "default"), command["task_id"])
        task = self.tasks.get(name)
        if task:
            self._expire(task)
        if command["type"] == "schedule":
            return self._schedule(name, task, command)
        if task is None:
            return "not_found"
        if command["type"] == "get":
            return (task["state"], task["priority"], task["execute_at"])
        if task["state"] != "pending":
            return "already_finished"
        if command["type"] == "cancel":
            task["state"] = "canceled"
        else:
            task.update(execute_at=self._time(command), priority=command.get("priority", task["priority"]))
        return "ok"

    def poll(self, current_time):
        """The due tasks' ids in order, by queue and tenant."""
        self.now = current_time
        due = defaultdict(list)
        for task in self.tasks.values():
            self._expire(task)
        ranked = sorted(self.tasks.items(), key=lambda item: (-item[1]["priority"], item[1]["execute_at"], item[0][1]))
        for (tenant, task_id), task in ranked:
            if task["state"] == "pending" and task["execute_at"] <= current_time:
                due[task["queue"], tenant].append(task_id)
        return due

    def check_poll(self, current_time, max_tasks, executions):
        """Any mix of queues and tenants is right, if each gave the front of its own order."""
        due = self.poll(current_time)
        assert len(executions) == min(max_tasks, sum(map(len, due.values())))
        for execution in executions:
            assert execution["task_id"] == due[execution["queue"], execution["tenant"]].pop(0)
            task = self.tasks[execution["tenant"], execution["task_id"]]
            assert {field: execution[field] for field in ("priority", "execute_at", "payload")}.items() <= task.items()
            assert execution["dispatched_at"] == current_time
            task["state"] = "emitted"

    def _schedule(self, name, task, command):
        key = (name, command.get("idempotency_key"))
        if key in self.receipts:
            first, answer = self.receipts[key]
            return answer if first == command else "idempotency_conflict"
        answer = "already_exists"
        if task is None or task["state"] != "pending" or command.get("on_conflict") == "replace":
            answer = "ok"
            self.tasks[name] = {
                "state": "pending",
                "execute_at": self._time(command),
                "priority": command.get("priority", 0),
                "queue": command.get("queue", "default"),
                "payload": command.get("payload"),
                "start_within_ms": command.get("start_within_ms"),
            }
        if key[1] is not None:
            self.receipts[key] = (command, answer)
        return answer

    def _time(self, command):
        return command.get("execute_at", self.now + command.get("delay_ms", 0))

    def _expire(self, task):
        within = task["start_within_ms"]
        if task["state"] == "pending" and within is not None and self.now > task["execute_at"] + within:
            task["state"] = "expired"


def gist(reply):
    """A reply on the wire, as `Model.apply` would give it."""
    if task := reply.get("task"):
        return (task["state"], task["priority"], task["execute_at"])
    return "ok" if reply["ok"] else reply["error"]["code"]


def random_command(chance, ids=40):
    """Few enough ids, times and priorities that they collide. Time mostly rises, and sometimes steps back."""
    if chance.random() < 0.12:
        return {"type": "poll", "current_time": chance.randrange(60), "max_tasks": chance.choice([0, 1, 2, 3, 5, 50])}
    kind = chance.choices(["schedule", "reschedule", "cancel", "get"], [6, 2, 1, 1])[0]
    number = chance.randrange(ids)
    command = {"type": kind, "task_id": f"{['a', 'a ', 'é', '任', '😀', chr(0xFFFD)][number % 6]}{number // 6}"}
    if chance.random() < 0.2:
        command["tenant"] = chance.choice(["acme", "acme-2"])
    if kind in ("schedule", "reschedule"):
        command[chance.choice(["execute_at", "execute_at", "delay_ms"])] = chance.randrange(50)
        if chance.random() < 0.6:
            command["priority"] = chance.choice([-(2**53 - 1), -1, 1, 2, 256, 2**53 - 1])
    if kind == "schedule":
        options = {
            "payload": number,
            "queue": "mail",
            "on_conflict": "replace",
            "start_within_ms": chance.randint(1, 30),
        }
        command |= {name: value for name, value in options.items() if chance.random() < 0.2}
        if chance.random() < 0.1:
            command = {"type": kind, "task_id": f"k{number % 3}", "idempotency_key": f"{chance.randrange(9)}"}
            command["execute_at"] = chance.choice([10, 20])
    return command
