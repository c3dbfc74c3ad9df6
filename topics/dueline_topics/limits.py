"""Every limit that a message must respect."""

from typing import Final

KIB: Final = 1024
MIB: Final = 1024 * KIB

ID_CHARS_MAX: Final = 200
NAME_CHARS_MAX: Final = 64

# The largest integer that every JSON reader keeps exact.
PRIORITY_MAX: Final = 2**53 - 1

PAYLOAD_BYTES_MAX: Final = 256 * KIB
PAYLOAD_DEPTH_MAX: Final = 100

TARGET_BYTES_MAX: Final = 16 * KIB

RESULT_BYTES_MAX: Final = 64 * KIB
ERROR_BYTES_MAX: Final = 8 * KIB
LOGS_BYTES_MAX: Final = 64 * KIB

# A record is known for a copy for at least so long after the first.
SERIALS_KEPT_MS: Final = 3_600_000

LEASE_MS_MIN: Final = 100
WINDOW_MAX: Final = 10_000
UPDATE_COMMANDS_MAX: Final = 1_000
# A checkpoint and a report each have an entry for every queue, and must fit in a record.
QUEUES_MAX: Final = 1_000

# What an app declares goes to each partition in one record.
TAGS_MAX: Final = 8
TAG_CHARS_MAX: Final = 100
MANIFEST_BYTES_MAX: Final = 512 * KIB
RELAY_COMMANDS_MAX: Final = 1_000
CRON_CHARS_MAX: Final = 500
# A schedule's time is missed once it is later than this.
MISFIRE_MS: Final = 60_000
CATCH_UP_RUNS_MAX: Final = 100
CATCH_UP_COUNT_MAX: Final = 1_000
OPEN_RUNS_MAX: Final = 100
OPEN_RUNS_BYTES_MAX: Final = 4 * MIB

LIMITS_MAX: Final = 4
CONCURRENCY_MAX: Final = 1_000_000
RATE_MAX: Final = 1_000_000
RATE_PERIOD_MS_MAX: Final = 366 * 86_400_000
# How far `get` counts the tasks that are ahead of one in line.
AHEAD_MAX: Final = 10_000

AFTER_MAX: Final = 10_000
# With the largest payload they must still fit in a record, also as Base64.
AFTER_BYTES_MAX: Final = 448 * KIB
# All of them are told of a task's end in one transaction.
FOLLOWERS_MAX: Final = 10_000
# How long an id in `after` that no task has stays open for one.
AWAIT_MS: Final = 60_000
RELATED_IDS_MAX: Final = 100
RESULTS_BYTES_MAX: Final = 16 * MIB
RESULT_PAGE_BYTES_MAX: Final = 2 * RESULT_BYTES_MAX

# A default broker accepts this much, so no cluster needs tuning.
RECORD_BYTES_MAX: Final = MIB

# Replies and events travel in arrays, which are split at this size.
ARRAY_BYTES_MAX: Final = 512 * KIB

# What `rejected` keeps of a record. Escaping can make a byte six times as long, and it must still fit.
REJECTED_COMMAND_BYTES_MAX: Final = 128 * KIB
KEY_BYTES_MAX: Final = KIB
MESSAGE_CHARS_MAX: Final = 500

# Keeps all of an id's state within one record.
IDEMPOTENCY_KEYS_MAX: Final = 100

TIME_MIN_MS: Final = 946_684_800_000  # 2000-01-01T00:00:00Z
TIME_MAX_MS: Final = 253_402_300_799_999  # 9999-12-31T23:59:59.999Z
