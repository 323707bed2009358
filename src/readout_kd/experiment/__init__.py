"""From a config to the list of jobs that are still to do."""
