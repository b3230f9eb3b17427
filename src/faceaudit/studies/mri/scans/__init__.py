"""Head scans: reading and writing them, placing the head, and rendering its face."""
