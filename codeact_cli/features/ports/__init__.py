"""`--publish` and `/publish`: this machine reaches servers in the sandbox."""
