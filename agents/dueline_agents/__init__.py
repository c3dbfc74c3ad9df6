"""dueline's processes: the scheduler agent, the command line and the local broker."""
