"""Metrics. Each is a record of an exact formula and a map into a space where it can be screened."""
