"""What people call: the vault, the command line, reports and the demo."""
