"""What `secureio doctor` reports. It needs no extra and no privilege, and leaves nothing changed."""
