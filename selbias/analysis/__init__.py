"""The steps behind a study: choose the controls, fit the stages, and label the draws."""
