"""An attempt's log, rows and heartbeat, and its trackers."""
