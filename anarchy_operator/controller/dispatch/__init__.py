"""Handing ready work to runners, whatever its source."""
