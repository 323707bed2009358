"""Which runs a config asks for, which of them are current, and the jobs that are left."""
