"""The ledger of a grading folder, and all that is drawn from it."""
