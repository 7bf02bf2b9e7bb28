"""Whether real bugs are caught, and correct results left alone."""
