"""The command line: one module a command. Each imports JAX only once it runs."""
