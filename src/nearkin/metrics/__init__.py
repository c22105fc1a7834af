"""A metric is a record: its exact formula, and a map into a space where it can be screened."""
