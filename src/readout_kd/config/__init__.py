"""The config's schema, and the checks that run before any job."""
