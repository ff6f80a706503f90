"""Who may do what: tokens, the right that each route needs, and the guard that holds every request to them."""
