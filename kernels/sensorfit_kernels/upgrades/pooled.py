"""From each version of the `pooled` model to the next."""

UPGRADES = ()
