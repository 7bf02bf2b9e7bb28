"""From one Case to others: simpler ones, and ones that can share its compile."""
