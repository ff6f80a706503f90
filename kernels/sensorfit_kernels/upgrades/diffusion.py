"""From each version of the `diffusion` model to the next."""

UPGRADES = ()
