"""The server: a supervisor, and workers that each run one event loop."""
