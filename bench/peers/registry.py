"""Every side. Importing this imports none of the libraries."""

from .interface import Side

SIDES = [
    Side("inferop", "peers.sides.ours", ours=True),
    Side("pytorch", "peers.sides.pytorch"),
]
