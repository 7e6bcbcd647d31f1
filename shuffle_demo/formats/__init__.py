"""Hadoop's byte formats. Nothing here does I/O, and any bytes give a value or a FormatError."""
