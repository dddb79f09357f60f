"""Writers for recommendation lists."""
