"""Measures dueline on a local broker. docs/performance.md has the method and the current figures."""
