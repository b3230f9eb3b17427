"""Two results on the same people: two systems, two versions of one, or two uses of one."""
