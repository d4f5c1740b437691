"""Where and when eager ops run: devices, executors and process settings."""
