"""Changes that make a network faster, and leave its maths and its parameters as they are."""
