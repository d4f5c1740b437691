"""Reverse mode, forward mode and vectorisation."""
