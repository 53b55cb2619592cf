"""One module for each command, or pair of commands. All are imported at start, so keep them light."""
