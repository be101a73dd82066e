"""What people and scripts see. Untrusted text is only ever printed as plain `Text`."""
