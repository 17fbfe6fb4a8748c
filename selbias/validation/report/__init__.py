"""The validation report: what it asks of a study, and how it words the answers."""
