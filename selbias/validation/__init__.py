"""What a validation study reports: validity, fairness, decisions, and the report."""
