"""Settings, read as Hadoop reads them, and the gate that turns them into policies."""
