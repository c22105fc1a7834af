"""Judging and choosing settings: functions on arrays."""
