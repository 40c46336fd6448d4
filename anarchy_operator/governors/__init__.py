"""Serving governors, with their subjects, actions and runs."""
