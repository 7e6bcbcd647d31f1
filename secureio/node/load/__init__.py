"""LSF's load thresholds: close a busy host to new jobs, and suspend and resume those that run."""
