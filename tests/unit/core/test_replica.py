from dueline.core import Budget, MemoryTable, Replica, read_checkpoint
from tests.support.core_tester import HOUR, CoreTester, T


def test_a_standby_that_takes_over_a_backlog_emits_the_most_urgent_tasks_in_its_first_cycle():
    budget = Budget(ready=50, page=20, moves_per_cycle=40, changes_per_cycle=32)
    owner = CoreTester(budget=budget)
    owner.append({"type": "pause_queue", "queue": "default"})
    for number in range(1_000):
        owner.append({"type": "schedule", "task_id": f"t{number}", "execute_at": T + number, "priority": number})
    owner.append({"type": "get", "task_id": "t0"}, at=T + HOUR)
    owner.run()
    replica = Replica(MemoryTable(), budget)
    replica.replay(owner.changelog)
    assert [replica.follow_time() for _ in range(26)] == [False] * 25 + [True]

    owner.changelog = {}
    owner.append({"type": "cancel", "task_id": "t998"}, at=T + HOUR)
    owner.run()
    replica.replay(owner.changelog)
    owner.take_over(replica, read_checkpoint(replica.table))
    owner.append({"type": "resume_queue", "queue": "default"}, at=T + HOUR)
    owner.append({"type": "tick", "token": owner.partition.token}, at=T + HOUR)
    emitted = [execution.task_id for _, execution, _ in owner.driver.step().executions]
    assert emitted[:3] == ["t999", "t997", "t996"]
