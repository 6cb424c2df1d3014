"""What keeps a servo within its limits."""
