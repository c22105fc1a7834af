"""Compile options, CPU features and vector code: the only layer that knows an instruction set."""
