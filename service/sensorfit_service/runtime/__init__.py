"""What runs the networks of one server: each one's writer, its log, its subscribers and its memory."""
