"""Reads tables from files and data frames, and turns their columns into arrays of numbers."""
