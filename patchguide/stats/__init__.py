"""Statistics on points and labels, with no knowledge of images."""
