"""The groups of scripts/bench."""
