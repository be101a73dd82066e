"""Each folder is one feature, and is named in session/feature_list.py."""
