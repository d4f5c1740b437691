"""Filesystems that others supply."""
