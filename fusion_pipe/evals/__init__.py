"""`eval`: whether a panel and its judge beat one model, on the same items."""
