"""Registrations and spills on disk. Every byte comes through the guard."""
