"""Runs the tests with and without a change, and says what that fixed and broke."""
