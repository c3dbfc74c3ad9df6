"""Drives the real core on several partitions through one seed's faults, and checks every promise on the way."""
