"""Badges: what they hold, the policy that chooses their level, their table and their routes."""
