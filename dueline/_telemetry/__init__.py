"""Logs, metrics, traces and health checks. It is not public, and its modules are imported one by one."""

__all__ = ["causes", "health", "logs", "metric_values", "metrics", "terminal", "tracing"]
