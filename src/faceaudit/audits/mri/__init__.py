"""The MRI audit: is a face there, can it be recognised, and is it gone now?"""
