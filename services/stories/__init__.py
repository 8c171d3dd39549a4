"""Story search, and the story view that the desk and the dashboard share."""
