"""What each rank is doing. Nothing here asks who is to blame."""
