"""What a trace depends on besides its arguments, and whether that still holds."""
