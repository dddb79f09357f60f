"""A/B tests: the assignment of users to arms, and the analysis of their later events."""
