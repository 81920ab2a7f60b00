"""Builders read the archive and return the types in `report.types`. They never write or print."""
