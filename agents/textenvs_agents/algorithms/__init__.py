"""The baseline agents. Each picks a credit rule and a loss for the one update loop."""
