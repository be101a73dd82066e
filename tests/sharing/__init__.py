"""What the tests of one worker share, to save time: a warm command and a container."""
