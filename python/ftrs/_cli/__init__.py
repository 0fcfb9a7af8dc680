"""The command line's flags and subcommands."""
