"""The public verbs, which join the pure layers to files and progress."""
