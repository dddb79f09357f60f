"""Linear and topic models with closed-form or EM fits."""
