"""Files as loggers, portals and spreadsheets save them, read into samples in time order."""
