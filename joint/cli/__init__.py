"""The `joint` command. Numeric libraries are imported inside the handlers, so that startup and --help are fast."""
