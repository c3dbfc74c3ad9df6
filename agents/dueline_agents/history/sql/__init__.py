"""History in SQLite or PostgreSQL."""

from dueline_agents.history.sql.databases import database_at

__all__ = ["database_at", "queries", "schema", "task_lists", "trends", "upserts"]
