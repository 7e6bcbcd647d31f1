"""Jobs on a node: whom they run as, their credentials, and the launcher."""
