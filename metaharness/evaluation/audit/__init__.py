"""What a candidate's source and traces give away: memorising, reaching out, and what it would do if it were shipped."""
