"""One module per command. Each has `register_command`, which adds its parser to the given subparsers."""
