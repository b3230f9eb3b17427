"""The dossier: several saved results as one document."""
