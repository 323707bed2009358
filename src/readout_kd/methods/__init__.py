"""One method in each file, which also declares its options, search ranges, cost and needs."""
