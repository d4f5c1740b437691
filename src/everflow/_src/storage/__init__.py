"""Filesystems, atomic commits and record framing."""
