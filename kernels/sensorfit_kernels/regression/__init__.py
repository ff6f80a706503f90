"""What the regression estimators share."""
