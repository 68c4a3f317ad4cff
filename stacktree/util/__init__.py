"""Small tools that know nothing of hangs."""
