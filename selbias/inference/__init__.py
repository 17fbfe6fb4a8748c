"""The outcome model and the draws, with estimands as functions of them."""
