"""From a manifest to embedded faces, fillers and galleries, for each study that searches."""
