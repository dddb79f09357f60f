"""Evaluation on held-out users, significance tests, model selection and the leaderboard."""
