"""`make chaos`: steady load on three brokers, agents and workers that keep failing, and an audit of the outcome."""
