"""What `answer()` and votes get right, and what they save."""
