"""`Runtime` and `Session`: all that a front end touches."""
