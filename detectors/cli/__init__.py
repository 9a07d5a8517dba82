"""The command line. Only here are process-wide settings changed."""
