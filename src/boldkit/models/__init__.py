"""What a user names. Each model composes parts, and `specs` registers it."""
