"""The command line: arguments in, text out. Each command imports only what it needs."""
