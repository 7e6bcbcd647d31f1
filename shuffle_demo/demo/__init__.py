"""A word count over the real server, and the attacks that it refuses."""
