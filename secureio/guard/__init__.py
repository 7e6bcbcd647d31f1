"""Opens first, judges the open descriptor, and only then hands it over."""
