"""Other people's learners on our tasks. They meet the same rewards, starts and test of "solved" as ours."""
