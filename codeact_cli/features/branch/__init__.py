"""`--branch`: commits what each turn leaves, and lands it on the user's branch."""
