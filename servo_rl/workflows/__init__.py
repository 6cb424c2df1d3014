"""What each command does, free of terminals and flags."""
