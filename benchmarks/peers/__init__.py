"""dueline beside what people would use instead. `make bench-peers` installs those in an environment of their own."""
