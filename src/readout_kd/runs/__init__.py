"""What makes two runs the same, and the store in which finished runs are kept. No torch."""
