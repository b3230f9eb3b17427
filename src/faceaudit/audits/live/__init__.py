"""The live audit: volunteers walk past cameras in a crowd, and the system watches for them."""
