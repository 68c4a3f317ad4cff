"""A second look at chosen ranks, with tools that pause them or talk to them."""
