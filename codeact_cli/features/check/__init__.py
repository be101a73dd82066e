"""`--check`: a command must succeed in the sandbox before an answer counts."""
