from dueline.worker.pace import Pace


def test_one_quick_task_does_not_open_the_window_but_many_do():
    pace = Pace(slots=16)
    pace.note(0.001)
    assert (pace.window(free_slots=16, partitions=4), pace.ahead() <= 1) == (4, True)
    for _ in range(5_000):
        pace.note(0.001)
    assert pace.window(free_slots=0, partitions=4) > 100
