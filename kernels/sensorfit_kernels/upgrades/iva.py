"""From each version of the `iva` model to the next."""

UPGRADES = ()
