"""All that a function can reach besides its numbers: finding it, copying it, and comparing it."""
