"""The subcommands. `add_commands(commands)` of each module here adds parsers that set `handler`."""
