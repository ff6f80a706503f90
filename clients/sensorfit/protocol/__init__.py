"""What travels between a client and a server, written once for both sides."""
